"""CPU time and bytes of a secure average in Flower, TenSEAL and MPyC, on the same inputs.

Each rival is installed by pip into an environment of its own, beside this file.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from page import make_parser, progress, publish, shape

from mpcfed.bench.case import BenchCase
from mpcfed.bench.inputs import largest_error, update_of, weight_of
from mpcfed.bench.local import measure
from mpcfed.simulation.loopback import free_ports

HERE = Path(__file__).parent
# The newest Python for which each has wheels, and what pip installs.
ENVIRONMENTS = {
    "flower": ("3.14", ["flwr==1.42.0"]),
    "tenseal": ("3.14", ["tenseal==0.3.18", "numpy"]),
    "mpyc": ("3.14", ["mpyc==0.11", "numpy", "gmpy2"]),
    "spu": ("3.11", ["spu==0.9.5"]),
}
CASES = "3x118282", "10x118282"
MOST_FOR_MPYC = 2e7  # sites squared times values: a round of 10 x 1,000,000 takes it minutes
TOLERANCE = 1e-4  # Flower quantises to 22 bits


class MissingPythonError(SystemExit):
    """The script ends with this message, unless it can do without that rival."""


@cache
def python_of(rival):
    version, requirements = ENVIRONMENTS[rival]
    python = HERE / f".{rival}" / "bin" / "python"
    installed = python.parents[1] / "requirements.txt"
    if python.exists() and installed.exists() and installed.read_text().split() == requirements:
        return python
    if not python.exists():
        subprocess.run([find_python(version, rival), "-m", "venv", python.parents[1]], check=True)
    pip = python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"
    subprocess.run([*pip, "--only-binary=:all:", *requirements], check=True, stdout=sys.stderr)
    installed.write_text("\n".join(requirements))
    return python


def find_python(version, rival):
    """The first that runs. A version manager may have put a stub on PATH that does not."""
    for folder in os.get_exec_path():
        found = shutil.which(f"python{version}", path=folder)
        if found and not subprocess.run([found, "-V"], capture_output=True, check=False).returncode:
            return found
    raise MissingPythonError(f"{rival} needs Python {version}: put python{version} on PATH")


@contextmanager
def inputs(sites, values):
    """Yields a folder with the sites' weights and updates."""
    with tempfile.TemporaryDirectory(prefix="mpcfed-") as name:
        np.save(Path(name, "weights.npy"), [weight_of(site) for site in range(sites)])
        for site in range(sites):
            np.save(Path(name, f"{site}.npy"), update_of(site, values))
        yield Path(name)


def time_rival(rival, script, folder, arguments_by_process):
    """The CPU seconds of all processes in the median round. Each prints its own, by round."""
    with ExitStack() as stack:
        processes = []
        for arguments in arguments_by_process:
            command = python_of(rival), HERE / script, folder, *map(str, arguments)
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(processes[-1].terminate)
        outputs = [process.communicate(timeout=1800)[0] for process in processes]
    if any(process.returncode for process in processes):
        sys.exit(f"{rival} has failed")
    by_process = [json.loads(output.splitlines()[-1]) for output in outputs]  # SPU logs there too
    return float(np.median(np.sum(by_process, axis=0)))


def run_rival(rival, folder, sites, arguments_by_process, script=None):
    """One of the processes saves the average, and perhaps the bytes of a site in a round."""
    seconds = time_rival(rival, script or f"{rival}_round.py", folder, arguments_by_process)
    error = largest_error(np.load(folder / "average.npy"), range(sites))
    traffic = float(np.load(folder / "bytes.npy")) if (folder / "bytes.npy").exists() else None
    if not error < TOLERANCE:
        sys.exit(f"the average of {rival} is wrong by {error:.3g}")
    return {"cpu_s": seconds, "bytes": traffic, "max_abs_error": error}


def mpyc_parties(sites):
    """The options of each party's process."""
    ports = free_ports("127.0.0.1", range(10_000, 32_000))
    roster = [f"-P127.0.0.1:{next(ports)}" for _ in range(sites)]
    return [[*roster, f"-I{site}", "--no-log"] for site in range(sites)]


def ours(protocol):
    def run(_, sites, values):
        found = measure(BenchCase(protocol, sites, values))
        return found | {"bytes": 2 * found["sent_bytes_per_peer"]}  # it receives as much

    return run


def flower(folder, sites, _):
    return run_rival("flower", folder, sites, [[3, sites]])


def deployed_flower(folder, sites, _):
    if sys.platform != "linux":  # its processes' times are read from /proc
        return None
    return run_rival("flower", folder, sites, [[1, sites]], "flower_deployed_round.py")


def tenseal(folder, sites, _):
    return run_rival("tenseal", folder, sites, [[3]])


def mpyc(folder, sites, values):
    if sites**2 * values > MOST_FOR_MPYC:
        return None
    return run_rival("mpyc", folder, sites, [[1, *own, "--no-prss"] for own in mpyc_parties(sites)])


SYSTEMS = {
    "shamir": ("mpcfed, `shamir`", ours("shamir")),  # which the others are divided by
    "additive": ("mpcfed, `additive`", ours("additive")),
    "plain": ("mpcfed's `plain`, with no secrecy", ours("plain")),
    "flower": ("Flower, in one process", flower),
    "deployed": ("Flower, as deployed", deployed_flower),
    "tenseal": ("TenSEAL", tenseal),
    "mpyc": ("MPyC", mpyc),
}


def compare(sites, values, systems):
    rows = []
    for title, run in (SYSTEMS[name] for name in dict.fromkeys(["shamir", *systems])):
        progress(f"{title} with {sites} sites and {values:,} values")
        with inputs(sites, values) as folder:
            found = run(folder, sites, values)
        if found:
            cpu = found["cpu_s"] * 1000
            rows.append(
                {
                    "sites, values": shape(sites, values),
                    "system": title,
                    "CPU ms": cpu,
                    "/ `shamir`": cpu / rows[0]["CPU ms"] if rows else 1.0,
                    "bytes a value": found["bytes"] and found["bytes"] / values,
                    "largest error": f"{found['max_abs_error']:.0e}",
                }
            )
    return rows


def parse_case(text):
    sites, values = map(int, text.split("x"))
    return sites, values


def main():
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="*", type=parse_case, metavar="SITESxVALUES")
    parser.add_argument("--only", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    options = parser.parse_args()
    cases = options.cases or map(parse_case, CASES)
    rows = [row for case in cases for row in compare(*case, options.only)]
    publish("rivals", rows, options.write)


if __name__ == "__main__":
    main()
