"""Differential privacy. protocols/privacy.md gives the argument."""
