"""Federated learning among peers that open only the sum of their updates."""
