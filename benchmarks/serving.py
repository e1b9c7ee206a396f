"""Times `mpcfed stats` on a served folder, and watches nodes when idle and over many jobs.

Three sites with 60 rows each and a coordinator run as processes of their own. It needs Linux.

    python benchmarks/serving.py [JOBS]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from mpcfed.analysis.stats.question import StatsQuestion
from mpcfed.federation.folder import Folder
from mpcfed.service import client
from mpcfed.simulation.loopback import write_folders

MPCFED = [sys.executable, "-m", "mpcfed"]
SCHEMA = {"numbers": ["age"], "categories": {"smoker": ["no", "yes"]}}
IDLE_SECONDS = 15


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def footprint(pid: int) -> str:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return f"{pages * resource.getpagesize() / 1e6:.1f} MB and {files} files"


def write_federation(root: Path) -> dict[str, Path]:
    own = {"data": "rows.csv", "policy": {"approve": ["stats"]}}
    folders = write_folders(root, dict.fromkeys("abc", own), {"schema": SCHEMA})
    draw = np.random.default_rng(0)
    for name in "abc":
        rows = [f"{draw.integers(20, 90)},{draw.choice(['no', 'yes'])}" for _ in range(60)]
        (folders[name] / "rows.csv").write_text("\n".join(["age,smoker", *rows]))
    return folders


def measure(folders: dict[str, Path], nodes: dict[str, int], jobs: int) -> None:
    site = Folder.load(folders["a"])
    client.ask(StatsQuestion(), site)  # the nodes load their libraries for the first job
    walls, cpus = [], []
    for _ in range(5):
        start, before = (
            time.monotonic(),
            sum(map(cpu_seconds, nodes.values())) + sum(os.times()[2:4]),
        )
        subprocess.run([*MPCFED, "stats", site.path], check=True, capture_output=True)
        walls.append(time.monotonic() - start)
        cpus.append(sum(map(cpu_seconds, nodes.values())) + sum(os.times()[2:4]) - before)
    print(f"stats: {statistics.median(walls):.2f} s from the command to its answer (median of 5),")
    print(f"  with {statistics.median(cpus):.2f} CPU s in the command and all four nodes")
    time.sleep(2)
    idle = {name: cpu_seconds(pid) for name, pid in nodes.items()}
    time.sleep(IDLE_SECONDS)
    for name, pid in nodes.items():
        print(f"idle: {name} uses {(cpu_seconds(pid) - idle[name]) / IDLE_SECONDS:.2%} of a core")
    for number in range(1, jobs + 1):
        client.ask(StatsQuestion(), site)
        if number % max(1, jobs // 10) == 0:
            time.sleep(1)
            both = footprint(nodes["b"]), footprint(nodes["coordinator"])
            print(
                "after {} jobs: a site has {}, the coordinator {}".format(number, *both), flush=True
            )


def main() -> None:
    with ExitStack() as stack:
        folders = write_federation(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        nodes = {}
        for name, path in folders.items():
            node = subprocess.Popen([*MPCFED, "serve", path], stderr=subprocess.DEVNULL)
            stack.enter_context(node)
            stack.callback(node.terminate)
            nodes[name] = node.pid
        measure(folders, nodes, int(sys.argv[1]) if sys.argv[1:] else 0)


if __name__ == "__main__":
    main()
