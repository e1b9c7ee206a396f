import logging

import pytest

from mpcfed.service import kinds
from tests.service.nodes import Nodes, write_federation


@pytest.fixture
def federation(tmp_path, monkeypatch):
    """Writes a federation's folders, and stops whichever of its nodes the test has started."""
    # A command run in this process closes its streams, while the nodes' threads may log to them.
    monkeypatch.setattr(logging, "raiseExceptions", False)
    made = []
    for registry in kinds.QUESTIONS, kinds.KINDS:
        monkeypatch.setitem(registry, "count", "tests.service.counting:CountQuestion")

    def make(*arguments, **settings):
        made.append(Nodes(write_federation(tmp_path, *arguments, **settings)))
        return made[-1]

    yield make
    for nodes in made:
        nodes.stop()
