"""Sweeps over sites, sizes and settings, and the cost model's check and predictions."""

from dataclasses import replace
from functools import cache

from page import progress, publish, run_parts, shape, show

from mpcfed.bench.case import BenchCase
from mpcfed.bench.local import measure
from mpcfed.bench.model import CALIBRATION, CostModel, Network

MILLION = 1_000_000
PROTOCOLS = "plain", "additive", "shamir"
TEXTBOOK = "additive-textbook", "shamir-textbook"  # their traffic soon outgrows one machine
BY_SITES = [
    BenchCase(protocol, sites, MILLION)
    for sites in (3, 10, 30, 100)
    for protocol in (*PROTOCOLS, *(TEXTBOOK if sites <= 10 else ()))
]
BY_SIZE = [
    BenchCase(protocol, 3, size)
    for size in (2000, MILLION, 10 * MILLION, 100 * MILLION)
    for protocol in PROTOCOLS
]
USUAL = BenchCase("shamir", 10, MILLION)
SETTINGS = {
    "the defaults": {},
    "`--field wide`": {"field": "wide"},
    "`--colluders 1`": {"colluders": 1},
    "`--colluders 5`": {"colluders": 5},
    "`--dropouts 0`": {"dropouts": 0},
    "`--absent 2`": {"absent": 2},
    "`--relay`": {"relay": True},
}


def measure_now(case):
    progress(case)
    values = case.peers * case.size
    return measure(case, 3 if values > 50 * MILLION else 9 if values > 100_000 else 99)


# Times that are divided by one another are measured afresh, so that no drift comes between them.
measured = cache(measure_now)


def sites_table(write):
    rows = []
    for sites in sorted({case.peers for case in BY_SITES}):
        found = {case.protocol: measured(case) for case in BY_SITES if case.peers == sites}
        sent = {name: figures["sent_bytes_per_peer"] / MILLION for name, figures in found.items()}
        rows.append({"sites": sites, **sent})
    publish("sites", rows, write)


def sizes_table(_):
    rows = []
    for size in sorted({case.size for case in BY_SIZE}):
        found = {case.protocol: measured(case) for case in BY_SIZE if case.size == size}
        row = {"values": size} | {f"{p} ms": found[p]["wall_s"] * 1000 for p in PROTOCOLS}
        row["shamir, CPU ns a value"] = found["shamir"]["cpu_s"] / size * 1e9
        row["coordinator's bytes"] = found["shamir"]["coordinator_bytes"]
        for protocol in PROTOCOLS[1:]:
            peak = found[protocol]["peak_memory_bytes"]
            times = f" ({peak / (4 * size):.1f})" if size >= 10 * MILLION else ""
            row[f"{protocol} MB"] = f"{peak / 1e6:,.0f}{times}"
        rows.append(row)
    show("Three sites: wall time, and a site's peak memory (as a multiple of the vector)", rows)


def settings_table(_):
    rows, by_name = [], {name: measure_now(replace(USUAL, **own)) for name, own in SETTINGS.items()}
    for name, found in by_name.items():
        rows.append(
            {
                "setting": name,
                "colluders": found["colluders"],
                "dropouts": found["dropouts"],
                "CPU / defaults": found["cpu_s"] / by_name["the defaults"]["cpu_s"],
                "sent bytes a value": found["sent_bytes_per_peer"] / USUAL.size,
                "coordinator's bytes": found["coordinator_bytes"],
            }
        )
    show(USUAL, rows)


def model_tables(_):
    """First the model of `mpcfed estimate` on cases beyond its own; then one fitted to all."""
    model, rows = CostModel(list(map(measured, CALIBRATION))), []
    unseen = [c for c in BY_SITES + BY_SIZE if c.peers >= 30 or c.size >= 10 * MILLION]
    for sites, size in dict.fromkeys((case.peers, case.size) for case in unseen):
        rows.append({"sites, values": shape(sites, size)})
        for label, figure in ("CPU", "cpu_s"), ("bytes", "sent_bytes_per_peer"):
            for case in (BenchCase(protocol, sites, size) for protocol in PROTOCOLS):
                predicted = model.predict(case, Network(1000, 0))[figure]
                rows[-1][f"{label}: {case.protocol}"] = predicted / measured(case)[figure]
    show("Predicted over measured", rows)

    model, rows = CostModel(list(map(measured, dict.fromkeys(CALIBRATION + unseen)))), []
    for sites, size in ((k, n) for n in (2000, MILLION) for k in (10, 100, 1000)):
        rows.append({"sites, values": shape(sites, size)})
        for network in Network(1000, 1), Network(100, 10), Network(20, 50):
            found = model.predict(BenchCase("shamir", sites, size), network)
            rows[-1][f"{network.megabits:,} Mbit/s, {network.delay_ms} ms"] = found["wall_s"]
        rows[-1]["MB that a site sends"] = found["sent_bytes_per_peer"] / 1e6
    show("Predicted seconds for a round of shamir, with a core for each site", rows)


PARTS = {
    "sites": sites_table,
    "sizes": sizes_table,
    "settings": settings_table,
    "model": model_tables,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
