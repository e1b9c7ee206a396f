import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from mpcfed.errors import LocalError, RunError
from mpcfed.simulation import executor
from mpcfed.simulation.executor import open_executor
from tests.helpers import MPCFED, ROOT, wait_until
from tests.simulation.worker_functions import Act, Greeting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _importable_workers(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def run(*deeds, at_once=1):
    with open_executor(Act.__module__) as running:
        return dict(running.run({str(n): Act(deed=d) for n, d in enumerate(deeds)}, at_once))


def test_workers_are_forked_from_one_import_and_take_one_order_after_another(capfd):
    before = dict(os.environ)
    events = run(*["greet"] * 5, at_once=2).values()
    assert [event.data for event in events] == [b"\xff\0"] * 5
    workers, (server,) = {e.pid for e in events}, {e.imported_by for e in events}
    assert len(workers - {server, os.getpid()}) == 2
    assert not any(Path(f"/proc/{pid}").exists() for pid in (server, *workers))
    assert dict(os.environ) == before
    out, err = capfd.readouterr()
    assert (out, err.count("chatter")) == ("", 5)


def test_where_forking_is_unsafe_each_worker_imports_for_itself(monkeypatch):
    monkeypatch.setattr(executor, "START_METHOD", "spawn")
    (event,) = run("greet").values()
    assert event.imported_by == event.pid


def test_a_long_temporary_path_and_a_namesake_of_a_library_do_no_harm(monkeypatch, tmp_path):
    (deep := tmp_path / ("d" * 120)).mkdir()
    (deep / "socket.py").write_text("raise SystemExit")
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    monkeypatch.chdir(deep)
    assert isinstance(run("greet")["0"], Greeting)


def test_a_failure_names_its_cause_and_fails_only_its_own_order():
    causes = {
        "die": "signal 9",
        "die, leaving a child": "status 3",
        "refuse": "cannot read \\udcff.csv",
        "crash": "KeyError: 'layer'",
        "exhaust memory": "too little memory",
        "exhaust files": "ulimit -n",
    }
    *failures, last = run(*causes, "greet").values()
    for (deed, cause), failure in zip(causes.items(), failures, strict=True):
        assert cause in failure.cause
        assert ("Traceback" in failure.cause) == (deed == "crash")
    assert isinstance(last, Greeting)


def test_workers_that_need_each_other_stop_with_the_first_cause_and_not_its_consequence():
    orders = {"a": Act(deed="follow"), "b": Act(deed="wait"), "c": Act(deed="refuse")}
    with pytest.raises(RunError, match=r"^c: cannot read"), open_executor() as running:
        list(running.run_together(orders))
    assert not running.scratch.exists()


def test_a_fork_server_without_memory_gives_the_cause_and_no_traceback(
    monkeypatch, tmp_path, capfd
):
    (tmp_path / "huge.py").write_text("raise MemoryError")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(LocalError, match="lack of memory"), open_executor("huge") as running:
        list(running.run_together({"a": Act()}))
    assert capfd.readouterr().err == "MemoryError: \n"


@slow
def test_too_few_open_files_give_the_cause_and_leave_nothing(tmp_path, patients):
    (scratch := tmp_path / "scratch").mkdir()
    command = [*MPCFED, "simulate", patients, "--label", "ill", "--sites", "9", "--out", tmp_path]
    done = subprocess.run(
        ["sh", "-c", 'ulimit -n 24 && exec "$@"', "sh", *command],
        env=os.environ | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
    )
    (line,) = done.stderr.splitlines()
    assert "ulimit -n" in line
    assert not list(scratch.iterdir())


def marked_processes(mark):
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [environment] * (mark.encode() in environment.read_bytes())
        except OSError:
            continue
    return found


# Each command that goes on for long, a file that shows it at work, and how many of those there are.
COMMANDS = {
    "simulate": ("patients.csv --label ill --sites 3 --rounds 99999 --out .", "state.sqlite", 4),
    "bench": ("--peers 3 --size 100000 --protocol shamir --rounds 10000", "state.sqlite", 4),
    "study": ("study.toml --jobs 2", "mpcfed-*/mpcfed-*", 2),
}
STUDY = """
table = { path = "patients.csv", label = "ill" }
settings = { sites = 3, rounds = 1000000 }
"""


@pytest.mark.parametrize(
    ("name", "how"),
    [
        pytest.param("bench", signal.SIGINT, marks=slow),
        ("bench", signal.SIGKILL),
        pytest.param("simulate", signal.SIGINT, marks=slow),
        pytest.param("simulate", signal.SIGKILL, marks=slow),
        pytest.param("study", signal.SIGINT, marks=slow),
        pytest.param("study", signal.SIGKILL, marks=slow),
    ],
)
def test_no_process_or_folder_is_left_behind(tmp_path, patients, name, how):
    (scratch := tmp_path / "scratch").mkdir()
    (tmp_path / "study.toml").write_text(STUDY)
    options, sign, workers = COMMANDS[name]
    with subprocess.Popen(
        [*MPCFED, name, *options.split()],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        process_group=0,
    ) as main:
        try:
            wait_until(lambda: len(list(scratch.rglob(sign))) >= workers)
            assert len(marked_processes(str(scratch))) > workers
        finally:
            os.killpg(main.pid, how)
        assert b"Traceback" not in main.stderr.read()
    assert main.returncode == (130 if how == signal.SIGINT else -how)
    wait_until(lambda: not marked_processes(str(scratch)), 30)
    assert not list(scratch.iterdir())
