"""Measures a round of the secure average among real processes, and predicts it beyond them."""
