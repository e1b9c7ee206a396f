"""Jobs and figures that describe tables and score models. None of it needs torch."""
