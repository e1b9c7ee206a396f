"""CPU time of products and comparisons: beside MPyC and SPU, by length, and as library calls."""

import subprocess
import sys
import tempfile
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
from library_calls import connected, timed
from page import progress, publish, run_parts, show
from rivals import MissingPythonError, mpyc_parties, python_of, time_rival

import mpcfed
from mpcfed.bench.case import BenchCase
from mpcfed.bench.local import measure, measure_all
from mpcfed.bench.operations import PROGRAMS

SITES, PASSES, ROUNDS = (3, 10), 3, 5
CASES = [
    BenchCase("shamir", sites, program.usual_size, operation=operation)
    for (operation, program), sites in product(PROGRAMS.items(), SITES)
]
# The rivals compute in 32 bits, which must hold each product or difference.
RIVALS_BITS = {"multiply": 16, "compare": 31}
LENGTHS = {"multiply": (100_000, 1_000_000), "compare": (2_000, 20_000)}
CALL_SITES, CALL_LENGTHS = 5, {"multiply": (10, 100_000), "compare": (10, 10_000)}


@cache
def has_spu():
    try:
        python_of("spu")
    except subprocess.CalledProcessError, MissingPythonError:
        print("Leaving out SPU, which needs python3.11 and a wheel.", file=sys.stderr)
        return False
    return True


def run_rival(rival, case, rounds, arguments_by_process):
    program = case.program
    operands = program.operands(case.peers, case.size) >> program.bits - RIVALS_BITS[case.operation]
    with tempfile.TemporaryDirectory(prefix="mpcfed-") as name:
        np.save(Path(name, "operands.npy"), operands)
        arguments = [[program.apply.__name__, rounds, *own] for own in arguments_by_process]
        seconds = time_rival(rival, f"{rival}_program.py", name, arguments)
        if not np.array_equal(np.load(Path(name, "result.npy")), program.apply(*operands)):
            sys.exit(f"the result of {rival} is wrong")
    return seconds


def run_mpyc(case):
    """With our threshold. The cost of its PRSS grows exponentially, so only 3 sites use that."""
    few = case.peers == 3
    options = [f"-T{case.parameters.colluders}", *([] if few else ["--no-prss"])]
    parties = [[*own, *options] for own in mpyc_parties(case.peers)]
    return run_rival("mpyc", case, 3 if few else 1, parties)


def run_spu(case):
    return run_rival("spu", case, ROUNDS, [[case.peers]])


def heading(case):
    return {"operation": f"{case.size:,} {case.program.noun}", "sites": case.peers}


def beside_rivals(write):
    contestants = {"mpcfed": lambda case: measure(case, ROUNDS)["cpu_s"], "MPyC": run_mpyc}
    contestants |= {"SPU": run_spu} if has_spu() else {}
    rows = []
    for case in CASES:
        progress(case)
        # In turns, so that a drift in the machine's speed falls on all alike.
        turns = [{name: run(case) for name, run in contestants.items()} for _ in range(PASSES)]
        cpu = {name: 1000 * median(turn[name] for turn in turns) for name in contestants}
        ratios = {f"{name} / mpcfed": cpu[name] / cpu["mpcfed"] for name in list(cpu)[1:]}
        rows.append(heading(case) | cpu | ratios)
    print("CPU milliseconds, summed over all parties:")
    publish("programs-rivals", rows, write)


def by_length(_):
    rows = []
    for (operation, lengths), sites in product(LENGTHS.items(), SITES):
        short, long = (BenchCase("shamir", sites, size, operation=operation) for size in lengths)
        progress(long)
        found, row = list(measure_all([short, long] * PASSES, 3)), heading(long)
        for key, name, unit in ("cpu_s", "CPU ms", 1e-3), ("added_memory_bytes", "added MB", 1e6):
            before, after = (median(each[key] or np.nan for each in found[n::2]) for n in (0, 1))
            row |= {name: after / unit, f"{name} / a tenth as many": after / before}
        rows.append(row)
    show("Ten times the usual lengths, and the ratio to those", rows)


def time_calls(program, size):
    values = [program.part_of(site, CALL_SITES, size) for site in range(CALL_SITES)]
    bounds, expected = int(np.abs(values).max()), program.apply(*sum(values))

    def function(total):
        return program.apply(*total)

    def compute(federation, value):
        return federation.compute(function, value, bounds)

    calls = {
        "`secure_compute`": partial(timed, lambda: mpcfed.secure_compute(function, values, bounds)),
        "`Federation.compute`": partial(connected, values, compute),
    }
    for name, call in calls.items():
        seconds, result = call()
        np.testing.assert_array_equal(result, expected)
        yield name, seconds


def library_calls(write):
    rows = {}
    for operation, lengths in CALL_LENGTHS.items():
        for size in lengths:
            progress(column := f"{size:,} {PROGRAMS[operation].noun}")
            for name, seconds in time_calls(PROGRAMS[operation], size):
                rows.setdefault(name, {"call": name})[column] = 1000 * seconds
    publish("programs-library", list(rows.values()), write)


if __name__ == "__main__":
    run_parts(__doc__, {"rivals": beside_rivals, "growth": by_length, "library": library_calls})
