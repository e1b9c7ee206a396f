"""Trains a federation whose parties are forked from here, so that a restart takes no time.

Usage: failing_sites.py ROOT HOLDER

In each round of training another site is killed with SIGKILL before it can deal, and started again
once the round is over. The holder is killed for good as it ends round 2. Each party's summary is
written to its folder.
"""

import json
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

from mpcfed.federation.folder import Folder
from mpcfed.learning.federated.training import Training
from mpcfed.learning.site_run import train_site
from mpcfed.runtime.node import Node, coordinate

root, doomed = Path(sys.argv[1]), sys.argv[2]
forks = multiprocessing.get_context("fork")
rounds_done = forks.RawValue("i", 0)
update = Training._update


def update_or_die(job, turn):
    if job.site == turn.state.rounds >= rounds_done.value:
        os.kill(os.getpid(), signal.SIGKILL)
    return update(job, turn)


def run_party(path):
    def on_round(figures):
        rounds_done.value = max(rounds_done.value, figures["round"])
        if path.name == doomed and figures["round"] >= 2:
            os.kill(os.getpid(), signal.SIGKILL)

    folder = Folder.load(path)
    if folder.is_coordinator:
        with Node(folder) as node:
            coordinate(node)
    else:
        train_site(folder, on_round, lambda found: (path / "summary").write_text(json.dumps(found)))


def start(path):
    process = forks.Process(target=run_party, args=[path], daemon=True)
    process.start()
    return process


Training._update = update_or_die
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
paths = [*sorted(root.glob("sites/s*")), *root.glob("sites/h*"), root / "coordinator"]
running, kills = {path: start(path) for path in paths}, []
while running:
    time.sleep(0.05)
    for path, process in list(running.items()):
        if process.exitcode == 0 or (process.exitcode and path.name == doomed):
            kills += [path.name] * (process.exitcode == -signal.SIGKILL)
            del running[path]
        elif process.exitcode == -signal.SIGKILL:
            if rounds_done.value > paths.index(path):
                kills.append(path.name)
                running[path] = start(path)
        elif process.exitcode:
            sys.exit(f"{path.name} has failed")
print(json.dumps({"killed": kills}))
