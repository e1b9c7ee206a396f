"""Kaplan-Meier curves, the log-rank test and Cox models. See docs/survival.md.

`question` is the way in, and lists the steps in their order.
"""
