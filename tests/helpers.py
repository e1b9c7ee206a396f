"""For tests with real processes and sockets."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from mpcfed.federation.folder import Folder
from mpcfed.runtime.node import Node, coordinate
from mpcfed.simulation.loopback import free_ports, write_folders
from tests import warm

ROOT = Path(__file__).parent.parent
MPCFED = [sys.executable, "-m", "mpcfed"]
QUICK = {"silence": 4, "linger": 10, "give_up": 120}


def run_command(command, **options):
    """Run a command to its end, and return its status and output. See `warm.start`."""
    command = list(map(str, command))
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = warm.start(command, out, err, **options)
        try:
            status = process.wait()
        finally:
            process.kill()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(command, status, out.read(), err.read())


def python(*arguments):
    """Return what a script prints. It must succeed."""
    done = run_command([sys.executable, *arguments])
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def mpcfed(*arguments, check=True, **options):
    done = run_command([*MPCFED, *arguments], **options)
    assert (done.returncode == 0) == check, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def mostly_slow(cases, quick):
    """Return cases to parametrize with. All but the `quick` ones are marked as slow."""
    return [pytest.param(c, marks=() if c in quick else pytest.mark.slow) for c in cases]


def own_ports():
    """From a range that no simulation and no other test process uses."""
    first = 32_000 + 90 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 8)
    return free_ports("127.0.0.1", range(first, first + 90))


def last_json(text):
    return [json.loads(line) for line in text.splitlines()][-1]


def wait_until(condition, seconds=240):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "timed out"
        time.sleep(0.02)
    return value


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def write_patients(path, rows=240, seed=0):
    """A synthetic table in which `ill` follows from `age` and `smoker`."""
    draw = np.random.default_rng(seed)
    age, smoker = draw.normal(60, 12, rows).round(1), draw.random(rows) < 0.4
    risk = (age - 60) / 6 + 2 * smoker - 1 + draw.normal(0, 0.5, rows)
    lines = ["town,age,smoker,cost,ill"] + [
        f"{('north', 'south', 'west')[i % 3]},{age[i] if i % 17 else ''},"
        f"{'yes' if smoker[i] else 'no'},{1000 + 50 * risk[i]:.2f},{'yes' if risk[i] > 0 else 'no'}"
        for i in range(rows)
    ]
    path.write_text("\n".join(lines) + "\n")
    return path


def library_folders(root, sites=3, relayed=False, **settings):
    """The sites' folders, then the coordinator's."""
    names = {f"s{index}": {} for index in range(sites)}
    return list(
        write_folders(root, names, {"deadlines": QUICK} | settings, relayed=relayed).values()
    )


def in_threads(folders, work):
    """Run `work(index, folder)` for each site beside a coordinator; returns their futures."""

    def serve():
        with Node(Folder.load(folders[-1])) as node:
            coordinate(node)

    with ThreadPoolExecutor(len(folders)) as pool:
        hub = pool.submit(serve)
        return [pool.submit(work, *site) for site in enumerate(folders[:-1])], hub


class Process:
    """A command whose output goes to files in a folder, so that it outlives a kill."""

    def __init__(self, folder, command, *, fresh=False):
        self.folder, self.command, self._fresh = folder, list(map(str, command)), fresh
        self.start()

    def start(self, *more):
        with (self.folder / "out").open("a") as out, (self.folder / "err").open("a") as err:
            self.popen = warm.start([*self.command, *map(str, more)], out, err, fresh=self._fresh)

    @property
    def events(self):
        return [json.loads(line) for line in (self.folder / "out").read_text().splitlines()]

    @property
    def log(self):
        return (self.folder / "err").read_text()

    def reached(self, number):
        return any(event.get("round", 0) >= number for event in self.events)

    def stop(self, how=signal.SIGKILL):
        self.popen.send_signal(how)
        return self.popen.wait(30)

    def result(self, status=0, seconds=600):
        assert self.popen.wait(seconds) == status, self.log
        assert "Traceback" not in self.log
        return self.events[-1] if self.events else None
