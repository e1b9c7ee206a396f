"""Differential privacy for any job: the ledger, the accounting and the noise."""
