"""CPU time of a round beside Flower's SecAgg+, which gets an environment of its own.

python benchmarks/against_flower.py [SITESxVALUES ...]
"""

import json
import subprocess
import sys
import venv
from pathlib import Path

from mpcfed.cli.output import print_table
from mpcfed.tools.bench import measure

HERE = Path(__file__).parent
FLOWER = HERE / ".flower"
CASES = "3x118282", "10x118282", "10x1000000", "30x1000000"


def flower_python():
    python = FLOWER / "bin" / "python"
    if not python.exists():
        venv.create(FLOWER, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "flwr==1.42.0"], check=True)
    return python


def main():
    python, rows = flower_python(), []
    for case in sys.argv[1:] or CASES:
        sites, values = case.split("x")
        rival = json.loads(
            subprocess.check_output([python, HERE / "flower_round.py", sites, values, "3"])
        )
        if not rival["max_abs_error"] < 1e-4:
            sys.exit(f"Flower's average is wrong by {rival['max_abs_error']}")
        ours = {
            name: measure(name, int(sites), int(values), 9)
            for name in ("plain", "additive", "shamir")
        }
        rows.append([case, "Flower", rival["cpu_s"], None, None, None, rival["max_abs_error"]])
        for name, found in ours.items():
            ratios = rival["cpu_s"] / found["cpu_s"], found["cpu_s"] / ours["plain"]["cpu_s"]
            sent = found["sent_bytes_per_peer"] / int(values)
            rows.append([case, name, found["cpu_s"], *ratios, sent, found["max_abs_error"]])
    print_table(["case", "", "CPU s", "Flower / it", "it / plain", "sent B/value", "error"], rows)


if __name__ == "__main__":
    main()
