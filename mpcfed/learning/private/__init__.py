"""Training under differential privacy."""
