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


def test_printing_the_help_resolves_no_lazy_import():
    program = (
        "import sys; from mpcfed.cli import app;"
        " app(['--help'], standalone_mode=False); print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "For researchers" in done.stdout
    assert HEAVY.isdisjoint(done.stderr.split())
