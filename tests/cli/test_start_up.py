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
        ("mpcfed.simulation.preparing", HEAVY - {"torch", "numba", "rich"}),
        ("mpcfed.bench.local", HEAVY - {"torch", "polars", "rich"}),
    ],
)
def test_help_launchers_and_the_coordinator_import_only_what_they_need(module, allowed):
    program = f"import sys, {module}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert HEAVY.intersection(imported) == allowed
