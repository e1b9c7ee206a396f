"""Stands in for a machine that is short of something."""

from contextlib import contextmanager

import pytest


@contextmanager
def limited(what, most):
    """Lowers one of this process's limits, such as FSIZE or NOFILE, for a while."""
    resource = pytest.importorskip("resource")
    limit = getattr(resource, f"RLIMIT_{what}")
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(limit, before)
