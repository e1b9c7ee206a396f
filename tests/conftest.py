import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.helpers import MPCFED, Process, write_patients

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not part of the project."""
    if not os.environ.get("MPCFED_DATA"):
        pytest.skip("MPCFED_DATA is not set")
    return Path(os.environ["MPCFED_DATA"]).resolve()


@pytest.fixture
def launch():
    """Starts a party on its folder, by default with its usual command, and ends it afterwards."""
    started = []

    def start(folder, command=None, prefix=()):
        role = "coordinator" if folder.name == "coordinator" else "peer"
        started.append(Process(folder, [*prefix, *(command or [*MPCFED, role, folder, "--json"])]))
        return started[-1]

    yield start
    for process in started:
        process.stop()


@pytest.fixture
def patients(tmp_path):
    return write_patients(tmp_path / "patients.csv")
