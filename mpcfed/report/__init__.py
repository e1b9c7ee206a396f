"""Self-contained pages of runs, studies and explanations, and the files of an analysis."""
