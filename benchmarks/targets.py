"""A deployed peer's round against Flower's SecAgg+, and what storage and the journal add to it.

It takes about four minutes on two idle cores, and fails if a target is missed.
"""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

from page import make_parser, progress, publish, publish_text, shape
from rivals import inputs, python_of, run_rival

from mpcfed.bench import machine
from mpcfed.bench.case import BenchCase
from mpcfed.bench.local import measure_all

LARGE = BenchCase("shamir", 10, 1_000_000)
# Each case, how many sites hold a share of a key in Flower, and the least ratio that will do.
CASES = [
    (BenchCase("shamir", 10, 118_282), 10, 3),
    (LARGE, 10, 3),
    (BenchCase("shamir", 30, 1_000_000), 11, 3),
    (BenchCase("shamir", 100, 118_282, holders=7), 15, 8),
]
MOST_CPU_WITH_STORAGE, MOST_UPDATES_WRITTEN = 1.5, 4
FLOWERS_ROUNDS = 3


def time_flower(case, shares, script):
    if script is None:
        with inputs(case.peers, case.size) as folder:
            return run_rival("flower", folder, case.peers, [[FLOWERS_ROUNDS, shares]])["cpu_s"]
    options = "--peers", case.peers, "--size", case.size, "--num-shares", shares
    command = python_of("flower"), script, *map(str, options)
    return json.loads(subprocess.check_output(command).splitlines()[-1])["cpu_s"]


def compare(case, shares, options):
    """The medians of several passes, in each of which the systems take turns."""
    passes, is_large = [], case.peers > 10
    for _ in range(options.passes):
        progress(case)
        unstored = [] if is_large else [replace(case, storage=False)]
        *without, ours = measure_all([*unstored, case], 5 if is_large else 15)
        flower = time_flower(case, shares, options.flower)
        found = {"ours": ours["cpu_s"], "flower": flower, "ratio": flower / ours["cpu_s"]}
        for figures in without:
            found |= {"without": figures["cpu_s"], "storage": ours["cpu_s"] / figures["cpu_s"]}
            found["written"] = ours["written_bytes_per_peer"]
        print(case, found, file=sys.stderr, flush=True)
        passes.append(found)
    return {name: median(each[name] for each in passes) for name in passes[0]}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument(
        "--flower",
        type=Path,
        metavar="SCRIPT",
        help="times Flower in place of flower_round.py. It takes --peers, --size and --num-shares,"
        " and prints JSON with cpu_s",
    )
    options = parser.parse_args()
    python_of("flower")
    speed, storage, missed = [], [], []
    for case, shares, least in CASES:
        found, name = compare(case, shares, options), shape(case.peers, case.size)
        speed.append(
            {
                "sites, values": name,
                "holders": case.holders or "all",
                "Flower's shares": shares,
                "Flower": found["flower"] * 1000,
                "mpcfed": found["ours"] * 1000,
                "Flower / mpcfed": found["ratio"],
                "target": least,
            }
        )
        if found["ratio"] < least:
            missed.append(f"{name} is less than {least} times as fast")
        if "storage" not in found:
            continue
        updates = found["written"] / (4 * case.size)
        storage.append(
            {
                "sites, values": name,
                "CPU ms without": found["without"] * 1000,
                "with / without": found["storage"],
                "MB that a site writes": found["written"] / 1e6,
                "times its update": updates,
            }
        )
        if case == LARGE and found["storage"] > MOST_CPU_WITH_STORAGE:
            missed.append("storage and the journal add more than half")
        if case == LARGE and not 0 < updates <= MOST_UPDATES_WRITTEN:  # 0 if TMPDIR is in memory
            missed.append(f"a site wrote {updates:.3g} times its update to a disk")
    publish("targets", speed, options.write)
    publish("storage", storage, options.write)
    publish_text("machine", machine.in_words(machine.describe()).replace("\n", "; "), options.write)
    sys.exit("Missed: " + "; ".join(missed) if missed else 0)


if __name__ == "__main__":
    main()
