"""Checks the cost model on slow links, between network namespaces that this script makes.

The model is fitted on loopback first. Then every party runs `mpcfed bench FOLDER` on a host of its
own. It needs Linux, root, iproute2, vde-switch and vde-wirefilter.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from page import ROOT, make_parser, progress, publish, shape

from mpcfed.bench.case import BenchCase
from mpcfed.bench.local import measure_all
from mpcfed.bench.model import CALIBRATION, CALIBRATION_ROUNDS, CostModel, Network
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.folder import FEDERATION_FILE
from mpcfed.federation.setup import federation_text, make_folder
from mpcfed.simulation.executor import cores
from mpcfed.tables.names import numbered_names

sys.path.append(str(ROOT))
from tests.system import namespaces

# Protocol, sites, Mbit/s, milliseconds one way, and sizes.
RUNS = [
    ("shamir", 4, 100, 0, [1_000_000]),
    ("shamir", 4, 20, 20, [2000, 250_000]),
    ("plain", 4, 20, 20, [2000, 250_000]),
    ("shamir", 7, 10, 50, [2000, 118_282]),
]


def measure_on_links(protocol, sites, megabits, delay, sizes):
    """The first site's figures, which cover all sites."""
    # A packet crosses the wires of two hosts.
    impairment = ["-d", str(delay / 2)] if delay else None
    with tempfile.TemporaryDirectory(prefix="mpcfed-") as root, namespaces.Network() as network:
        hosts, cards = {}, []
        for name in *numbered_names(sites), COORDINATOR:
            folder = Path(root, name)
            address, hosts[folder] = network.add_host(impairment=impairment, megabits=megabits)
            cards.append(make_folder(folder, {"name": name}, f"{address}:7400"))
        options = "--protocol", protocol, "--size", ",".join(map(str, sizes)), "--rounds", "5"
        parties = []
        for folder, host in hosts.items():
            (folder / FEDERATION_FILE).write_text(federation_text(cards, {}), "utf-8")
            command = *host, sys.executable, "-m", "mpcfed", "bench", folder, *options, "--json"
            parties.append(network.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            network.callback(parties[-1].kill)
        outputs = [party.communicate(timeout=600)[0] for party in parties]
    if any(party.returncode for party in parties):
        sys.exit("a party has failed")
    return [json.loads(line) for line in outputs[0].splitlines()]


def main():
    options = make_parser(__doc__).parse_args()
    if os.geteuid() != 0 or not all(map(shutil.which, ["ip", "tc", "vde_switch", "wirefilter"])):
        sys.exit("this needs root, iproute2, vde-switch and vde-wirefilter")
    progress("on loopback, to fit the model")
    model, rows = CostModel(list(measure_all(CALIBRATION, CALIBRATION_ROUNDS))), []
    for protocol, sites, megabits, delay, sizes in RUNS:
        progress(f"{protocol} among {sites} sites at {megabits} Mbit/s and {delay} ms")
        for found in measure_on_links(protocol, sites, megabits, delay, sizes):
            case = BenchCase(protocol, sites, found["size"])
            predicted = model.predict(case, Network(megabits, delay, cores()))["wall_s"]
            rows.append(
                {
                    "protocol": protocol,
                    "sites, values": shape(sites, case.size),
                    "Mbit/s": megabits,
                    "ms one way": delay,
                    "measured s": found["wall_s"],
                    "predicted s": predicted,
                    "predicted / measured": predicted / found["wall_s"],
                }
            )
    publish("links", rows, options.write)


if __name__ == "__main__":
    main()
