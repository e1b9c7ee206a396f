"""Times every command and library call, on small and large inputs that it generates."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from library_calls import time_library
from page import progress, publish, run_parts, show
from tables import write as write_table

MPCFED = sys.executable, "-m", "mpcfed"
ROWS = 1000, 200_000
TRAINING = "rows.csv --label c9 --rounds 10"
STUDY = """
repeats = 1
methods = ["federated"]
[table]
path = "rows.csv"
label = "c9"
[settings]
sites = 3
rounds = 10
[grid]
strategy = ["fedavg", "fedprox"]
"""
PARTIES = "peer run/sites/site-1", "peer run/sites/site-2", "peer run/sites/site-3"
CARDS = "run/sites/site-1/site-1.card run/sites/site-2/site-2.card run/sites/site-3/site-3.card"
# In order, since each may use the files of those before it. Those of one entry run side by side.
ON_A_TABLE = {
    "`simulate`, 3 sites": [f"simulate {TRAINING} --sites 3 --model mlp:64 --out result"],
    "`simulate --dp distributed`": [
        f"simulate {TRAINING} --sites 3 --dp distributed --epsilon 2 --out private"
    ],
    "`simulate --prepare`": [f"simulate {TRAINING} --sites 3 --prepare --out run"],
    "`init`": [f"init {CARDS} run/coordinator/coordinator.card --table rows.csv --label c9"],
    "`check --wait 0`": ["check run/sites/site-1 --wait 0"],
    "`peer` at 3 sites, and `coordinator`": [*PARTIES, "coordinator run/coordinator"],
    "`status`": ["status run/sites/site-1"],
    "`audit` of their folders": [
        "audit run/sites/site-1 run/sites/site-2 run/sites/site-3 run/coordinator"
    ],
    "`stats`, 10 sites": ["stats rows.csv --sites 10"],
    "`predict`": ["predict result/model.safetensors rows.csv --out scores.csv"],
    "`explain`, one row": ["explain result/model.safetensors rows.csv --row 2"],
    "`explain`, all columns": ["explain result/model.safetensors rows.csv"],
    "`report`": ["report result"],
    "`study` of two strategies": ["study study.toml"],
    "`withdraw`": ["withdraw run/sites/site-1"],
}
ON_NO_TABLE = {
    "`--help`": ["--help"],
    "`keygen`": ["keygen aalborg"],
    "`demo`, compiling the kernels": ["demo --out first"],
    "`demo` again": ["demo --out second"],
    "`audit` of the code": ["audit"],
    "`bench`": ["bench"],
    "`estimate`": ["estimate"],
}
MANY_SITES = {
    "`simulate`, 100 sites": ["simulate rows.csv --label c9 --rounds 5 --sites 100 --out run"]
}


def run(folder, lines):
    """The seconds until all have ended, and the CPU seconds of all their processes."""
    before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with ExitStack() as stack:
        log, started = stack.enter_context(tempfile.TemporaryFile("w+")), []
        for line in lines:
            command = [*MPCFED, *line.split()]
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            started.append(stack.enter_context(process))
            stack.callback(process.terminate)
        if any(process.wait(1800) for process in started):
            log.seek(0)
            sys.exit(f"{lines} has failed:\n{log.read()}")
    after = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return after[0] - before[0], after[1] - before[1]


def time_commands(commands, rows=None):
    with tempfile.TemporaryDirectory(prefix="mpcfed-") as folder:
        if rows:
            write_table(Path(folder, "rows.csv"), rows)
            Path(folder, "study.toml").write_text(STUDY)
        for name, lines in commands.items():
            progress(f"{name} on {rows:,} rows" if rows else name)
            yield name, *run(folder, lines)


def start_up(write):
    with tempfile.TemporaryDirectory(prefix="mpcfed-") as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache  # empty, as after an installation
        found = list(time_commands(ON_NO_TABLE))
        del os.environ["NUMBA_CACHE_DIR"]
    publish("start-up", [{"command": n, "s": wall, "CPU s": cpu} for n, wall, cpu in found], write)


def on_tables(write):
    table = defaultdict(dict)
    for rows in ROWS:
        for name, wall, cpu in time_commands(ON_A_TABLE, rows):
            table[name] |= {"command": name, f"{rows:,} rows: s": wall, f"{rows:,}: CPU s": cpu}
    publish("commands", list(table.values()), write)


def many_sites(_):
    """`simulate` fails unless all sites end with the same model."""
    ((name, wall, cpu),) = time_commands(MANY_SITES, 20_000)
    show("5 rounds on 20,000 rows", [{"command": name, "s": wall, "CPU s": cpu}])


def library(write):
    publish("library", time_library(), write)


PARTS = {"start-up": start_up, "tables": on_tables, "many-sites": many_sites, "library": library}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
