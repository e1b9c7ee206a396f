import subprocess
import sys

import pytest

HEAVY = {"torch", "numba", "numpy", "polars", "pydantic", "rich", "zmq"}


@pytest.mark.parametrize(
    ("module", "allowed"),
    [
        ("mpcfed.cli", set()),
        ("mpcfed.cli.audit_text", {"numpy", "pydantic", "zmq"}),
        ("mpcfed.runtime.node", {"numpy", "pydantic", "zmq"}),
        ("mpcfed.bench.local", HEAVY - {"torch", "polars", "rich"}),
    ],
)
def test_help_the_coordinator_and_bench_import_only_what_they_need(module, allowed):
    program = f"import sys, {module}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert HEAVY.intersection(imported) == allowed
