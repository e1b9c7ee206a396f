"""Measures a secure average or a program among real processes, and predicts the average beyond."""
