"""CPU time of a secure average beside Flower's SecAgg+ and MPyC, on the same inputs.

Each rival is installed by pip into an environment of its own, beside this file.
"""

import json
import subprocess
import sys
import tempfile
import venv
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
from page import make_parser, progress, publish, publish_text, shape

from mpcfed.bench import machine
from mpcfed.bench.case import BenchCase
from mpcfed.bench.inputs import largest_error, update_of, weight_of
from mpcfed.bench.local import measure
from mpcfed.simulation.loopback import free_ports

HERE = Path(__file__).parent
REQUIREMENTS = {
    "flower": ["flwr==1.42.0"],
    "mpyc": ["mpyc==0.11", "numpy", "gmpy2"],
    "spu": ["spu==0.9.5"],
}
# Sites, values, and how many of the sites hold a share of each one's key in Flower.
CASES = "3x118282", "10x118282", "10x1000000", "30x1000000:30,11", "100x118282:15"
PROTOCOLS = "plain", "additive", "shamir"
MOST_FOR_MPYC = 2e7  # sites squared times values: a round of 10 x 1,000,000 takes it minutes
TOLERANCE = 1e-4  # Flower quantises to 22 bits


@cache
def python_of(rival):
    python = HERE / f".{rival}" / "bin" / "python"
    if not python.exists():
        venv.create(python.parent.parent, with_pip=True)
    pip = python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"
    subprocess.run([*pip, *REQUIREMENTS[rival]], check=True, stdout=sys.stderr)
    return python


def write_inputs(folder, sites, values):
    np.save(folder / "weights.npy", [weight_of(site) for site in range(sites)])
    for site in range(sites):
        np.save(folder / f"{site}.npy", update_of(site, values))


def time_rival(rival, script, folder, arguments_by_process):
    """The CPU seconds of all processes in the median round. Each prints its own, by round."""
    with ExitStack() as stack:
        processes = []
        for arguments in arguments_by_process:
            command = python_of(rival), HERE / script, folder, *map(str, arguments)
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(processes[-1].kill)
        outputs = [process.communicate(timeout=1800)[0] for process in processes]
    if any(process.returncode for process in processes):
        sys.exit(f"{rival} has failed")
    by_process = [json.loads(output.splitlines()[-1]) for output in outputs]  # SPU logs there too
    return float(np.median(np.sum(by_process, axis=0)))


def run_rival(rival, folder, sites, arguments_by_process):
    """One of the processes saves the average."""
    seconds = time_rival(rival, f"{rival}_round.py", folder, arguments_by_process)
    error = largest_error(np.load(folder / "average.npy"), range(sites))
    (folder / "average.npy").unlink()
    if not error < TOLERANCE:
        sys.exit(f"the average of {rival} is wrong by {error:.3g}")
    return {"cpu_s": seconds, "max_abs_error": error}


def mpyc_parties(sites):
    """The options of each party's process."""
    ports = free_ports("127.0.0.1", range(10_000, 32_000))
    roster = [f"-P127.0.0.1:{next(ports)}" for _ in range(sites)]
    return [[*roster, f"-I{site}", "--no-log"] for site in range(sites)]


def run_mpyc(folder, sites):
    return run_rival("mpyc", folder, sites, [[1, *own, "--no-prss"] for own in mpyc_parties(sites)])


def run_ours(sites, values, passes):
    """In turns, so that a drift in the machine's speed falls on all alike."""
    turns = [{p: measure(BenchCase(p, sites, values), 5) for p in PROTOCOLS} for _ in range(passes)]
    return {
        protocol: {
            "cpu_s": median(turn[protocol]["cpu_s"] for turn in turns),
            "max_abs_error": max(turn[protocol]["max_abs_error"] for turn in turns),
        }
        for protocol in PROTOCOLS
    }


def compare(sites, values, settings, passes):
    """Every system's figures, for each of Flower's settings."""
    with tempfile.TemporaryDirectory(prefix="mpcfed-") as name:
        write_inputs(folder := Path(name), sites, values)
        found = run_ours(sites, values, passes)
        if sites**2 * values <= MOST_FOR_MPYC:
            found["MPyC"] = run_mpyc(folder, sites)
        for shares in settings:
            yield shares, found | {"Flower": run_rival("flower", folder, sites, [[3, shares]])}


def table_row(sites, values, shares, found):
    cpu = {name: figures["cpu_s"] * 1000 for name, figures in found.items()}
    return {
        "sites, values": shape(sites, values),
        "Flower's shares": shares,
        **{name: cpu.get(name) for name in ("MPyC", "Flower", *PROTOCOLS)},
        "Flower / additive": cpu["Flower"] / cpu["additive"],
        "Flower / shamir": cpu["Flower"] / cpu["shamir"],
        "shamir / plain": cpu["shamir"] / cpu["plain"],
    }


def parse_case(text):
    size, _, shares = text.partition(":")
    sites, values = map(int, size.split("x"))
    return sites, values, [int(count) for count in shares.split(",")] if shares else [sites]


def main():
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="*", type=parse_case, metavar="SITESxVALUES[:SHARES,...]")
    parser.add_argument("--passes", type=int, default=3, help="runs of each of our protocols")
    options = parser.parse_args()
    for rival in "flower", "mpyc":
        python_of(rival)
    rows, errors = [], {}
    for sites, values, settings in options.cases or map(parse_case, CASES):
        progress(f"{sites} sites and {values:,} values")
        for shares, found in compare(sites, values, settings, options.passes):
            rows.append(table_row(sites, values, shares, found))
            for name, figures in found.items():
                errors[name] = max(errors.get(name, 0), figures["max_abs_error"])
    print("CPU milliseconds for a round, summed over all parties:")
    publish("rivals", rows, options.write)
    largest = ", ".join(f"{name} {error:.0e}" for name, error in errors.items())
    publish_text("errors", f"The largest errors were: {largest}.", options.write)
    publish_text("machine", machine.in_words(machine.describe()).replace("\n", "; "), options.write)


if __name__ == "__main__":
    main()
