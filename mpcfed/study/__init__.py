"""Grids of plans with their baselines, run in process."""
