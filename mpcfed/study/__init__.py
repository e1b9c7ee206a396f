"""Studies: grids of plans and their baselines, each run with all its sites in one process."""
