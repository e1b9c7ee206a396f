"""Additive and packed Shamir secret sharing."""
