"""Regressions on the pooled rows, of which only the answer opens. See protocols/regression.md."""
