"""What training costs a site with 7 named holders, among 100 sites and among 1,000.

Usage, from the root, on Linux: PYTHONPATH=. python benchmarks/many_sites.py [SITES ...]

Every party runs what `mpcfed peer` or `mpcfed coordinator` does, with its own folder, store,
journal and encrypted links on the loopback interface. The holders have no data and a process each.
The other sites are threads, 50 to a process, and a site's cost is its share of that process's CPU.

A thousand sites crowd one machine's caches as no real site is crowded. So `10x100` runs ten
federations of 100 sites at once, which load the machine as one of 1,000 does.
"""

import math
import multiprocessing
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np

import mpcfed
from mpcfed.federation.folder import JOURNAL_FILE, Folder
from mpcfed.learning.plans.new_plan import plan_settings
from mpcfed.learning.site_run import train_site
from mpcfed.runtime.node import Node, coordinate
from mpcfed.simulation.loopback import write_folders
from mpcfed.tables.schema import Schema

HOLDERS = [f"region-{number}" for number in range(7)]
SITES_PER_PROCESS, ROWS, COLUMNS = 50, 50, [f"x{number}" for number in range(8)]
ROUNDS, FIRST_TIMED, LAST_TIMED = 7, 1, 6  # the last round includes the scoring
# So many sites on one machine wait long for a core, and none of them is away.
DEADLINES = {"silence": 1200, "slow": 3600}


def table_of(site):
    draw = np.random.default_rng(site)
    inputs = draw.normal(size=(ROWS, len(COLUMNS))).round(3)
    is_ill = inputs @ np.linspace(-1, 1, len(COLUMNS)) + draw.logistic(size=ROWS) > 0
    rows = [[*row, "yes" if ill else "no"] for row, ill in zip(inputs, is_ill, strict=True)]
    return "\n".join(",".join(map(str, row)) for row in [[*COLUMNS, "ill"], *rows]).encode()


def write_federation(root, sites):
    names = [f"site-{number:04}" for number in range(sites)]
    label = {"name": "ill", "kind": "binary", "classes": ["no", "yes"]}
    schema = Schema.model_validate({"numbers": COLUMNS, "label": label})
    plan = {"model": "logistic", "rounds": ROUNDS, "score_every": 0, "lr": 0.2}
    settings = plan_settings(plan, schema, dict.fromkeys(names))
    return write_folders(
        root,
        {name: {"data": "rows.csv"} for name in names},
        settings | {"holders": HOLDERS, "deadlines": DEADLINES},
        without_data=HOLDERS,
        site_files={name: {"rows.csv": table_of(number)} for number, name in enumerate(names)},
    )


def run_sites(paths):
    """Train at these sites, and return their summaries and this process's costs for each site."""
    reached, summaries, sent, lock = {}, [], [], threading.Lock()

    def on_round(figures):
        with lock:
            reached.setdefault(figures["round"], time.process_time())
            if FIRST_TIMED < figures["round"] <= LAST_TIMED:
                sent.append(figures["sent_bytes"])

    def train(path):
        train_site(Folder.load(path), on_round, summaries.append)

    with ThreadPoolExecutor(len(paths)) as threads:
        list(threads.map(train, paths))
    timed = (reached[LAST_TIMED] - reached[FIRST_TIMED]) / (LAST_TIMED - FIRST_TIMED)
    costs = {
        "CPU ms a round": 1000 * timed / len(paths),
        "bytes sent a round": np.mean(sent),
        "CPU s in all": time.process_time() / len(paths),
        "journal lines": np.mean([(p / JOURNAL_FILE).read_bytes().count(b"\n") for p in paths]),
    }
    return summaries, costs


def run_coordinator(path):
    with Node(Folder.load(path)) as node:
        coordinate(node)


def measure(case, root):
    *several, sites = map(int, case.split("x"))
    groups, holders, coordinators = [], [], []
    for number in range(math.prod(several)):
        *paths, coordinator = write_federation(root / str(number), sites).values()
        dealers = paths[:sites]
        groups += map(list, batched(dealers, SITES_PER_PROCESS, strict=False))
        holders += [[holder] for holder in paths[sites:]]
        coordinators.append(coordinator)
    with multiprocessing.get_context("fork").Pool(len(groups + holders + coordinators)) as pool:
        coordinating = pool.map_async(run_coordinator, coordinators, chunksize=1)
        summaries, costs = zip(*pool.map(run_sites, groups + holders, chunksize=1), strict=True)
        coordinating.get()
    shutil.rmtree(root)
    finished = [summary for group in summaries for summary in group]
    models = {summary["model_digest"] for summary in finished}
    print(f"{case} sites: {len(finished):,} parties finished. Different models: {len(models)}.")
    print(f"  AUC: {(finished[0]['metrics'] or {}).get('auc')}")
    means = {}
    for who, part in ("a holder", costs[len(groups) :]), ("a site", costs[: len(groups)]):
        means = {name: np.mean([each[name] for each in part]) for name in part[0]}
        print(f"  {who}:", "; ".join(f"{value:,.2f} {name}" for name, value in means.items()))
    sys.stdout.flush()
    return means


def main(cases):
    sys.setswitchinterval(60)  # or the threads that wait for the interpreter wake up every 5 ms
    mpcfed.secure_compute(lambda total: total * total > 3, [1, 2, 3])  # loads the kernels once
    with tempfile.TemporaryDirectory() as folder:
        *earlier, last = [measure(case, Path(folder, case)) for case in cases]
    for case, costs in zip(cases, earlier, strict=False):
        print(f"A site's cost among {cases[-1]}, against that among {case}:")
        for name in costs:
            print(f"  {name}: {last[name] / costs[name]:.2f}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["100", "10x100", "1000"])
