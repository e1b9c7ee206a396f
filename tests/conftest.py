import gc
import importlib
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import warm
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


def pytest_configure(config):
    # Hypothesis cannot see what refers to its generator, once `pytest_collection` has frozen that.
    config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random`")
    if config.getoption("numprocesses", None):  # this process is about to start pytest's workers
        # They keep the cores busy, and a library's idle threads would spin.
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        # In a new checkout this compiles the kernels, which every worker would do for itself.
        importlib.import_module("mpcfed.compute")
        warm.start_servers(2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the collector from searching the imported libraries for garbage, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # or triton would report a leak


def pytest_collection_modifyitems(items):
    """Begin with the tests that ask for more time, so that none of them is left to run alone."""
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)
    for item in items:
        if item.get_closest_marker("slow") and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(900))  # a busy machine must not fail them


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

    def start(folder, command=None, prefix=(), *, fresh=False):
        role = "coordinator" if folder.name == "coordinator" else "peer"
        command = [*prefix, *(command or [*MPCFED, role, folder, "--json"])]
        started.append(Process(folder, command, fresh=fresh))
        return started[-1]

    yield start
    for process in started:
        process.stop()


@pytest.fixture
def patients(tmp_path):
    return write_patients(tmp_path / "patients.csv")
