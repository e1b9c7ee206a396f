"""Whole federations on one machine, with a process for each party."""
