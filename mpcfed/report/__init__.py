"""Self-contained HTML pages: the report of a run or a study, and explanations."""
