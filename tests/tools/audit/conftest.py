import pytest

from mpcfed.runtime import chain
from tests.tools.audit.journalled import JournalledWorld


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(chain, "sync_file", lambda _: None)


@pytest.fixture
def folders(tmp_path):
    """Four sites and the coordinator, after an honest run of three rounds."""
    world = JournalledWorld(tmp_path, steps=3)
    assert world.finished_everywhere()
    return world.close()
