"""Times `regress` at four real sites, with a process for each. It needs root."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from page import ROOT

from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.folder import FEDERATION_FILE
from mpcfed.federation.setup import federation_text, make_folder

sys.path.append(str(ROOT))
from tests.system import namespaces

MPCFED = sys.executable, "-m", "mpcfed"


def heart():
    table = pl.read_csv(Path(os.environ["MPCFED_DATA"], "heart.csv"), null_values="?")
    table = table.select("age", "sex", "cp", "disease", site="hospital")
    return table, "disease ~ age + sex + C(cp) + site"


def large(rows=100_000, terms=50):
    """Correlated numbers, and rare and common 0/1 columns."""
    draw = np.random.default_rng(0)
    columns = draw.normal(size=(rows, terms - 1)) + draw.normal(size=(rows, 1))
    columns[:, ::2] = columns[:, ::2] > np.linspace(0, 3.5, terms // 2)
    risks = 1 / (1 + np.exp(2 - columns @ draw.normal(0, 0.15, terms - 1)))
    table = pl.DataFrame(columns.round(4))
    formula = f"y ~ {' + '.join(table.columns)}"
    sites = draw.choice(["a", "b", "c", "d"], rows)
    return table.with_columns(y=(draw.random(rows) < risks) * 1, site=sites), formula


def measure(table, formula, delay):
    """Return the seconds from the start of all five processes to the end of the last."""
    impairment = ["-d", str(delay / 2)] if delay else None  # a packet crosses two hosts' wires
    with tempfile.TemporaryDirectory(prefix="mpcfed-") as root, namespaces.Network() as network:
        cards, commands = [], {}
        for name in *sorted(set(table["site"])), COORDINATOR:
            folder, settings = Path(root, name), {"name": name}
            address, host = network.add_host(impairment=impairment)
            commands[folder] = [*host, *MPCFED, "coordinator", folder, "--json"]
            if name != COORDINATOR:
                settings["data"] = f"{folder}.csv"
                table.filter(site=name).drop("site").write_csv(settings["data"])
                commands[folder][-3:-1] = "regress", folder, formula, "--family", "binomial"
            cards.append(make_folder(folder, settings, f"{address}:7400"))
        text = federation_text(cards, {"schema": {"numbers": table.drop("site").columns}})
        for folder in commands:
            (folder / FEDERATION_FILE).write_text(text, "utf-8")
        start, before = time.perf_counter(), os.times()
        parties = []
        for command in commands.values():
            parties.append(network.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            network.callback(parties[-1].kill)
        outputs = [party.communicate(timeout=600)[0] for party in parties]
        wall, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
    if any(party.returncode for party in parties):
        sys.exit("a party has failed")
    return {"terms": len(json.loads(outputs[0])["terms"]), "wall_s": wall, "cpu_s": cpu}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["heart", "large"])
    parser.add_argument("--delay", type=float, default=0, help="milliseconds each way")
    options = parser.parse_args()
    print(measure(*{"heart": heart, "large": large}[options.table](), options.delay))
