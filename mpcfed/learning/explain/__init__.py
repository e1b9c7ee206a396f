"""Explains a saved model by the Shapley values of its columns."""
