"""Measures the secure sum."""

from itertools import product
from typing import Annotated

from typer import Option

from mpcfed.cli import options as o
from mpcfed.cli.output import print_json, print_table
from mpcfed.errors import InputError


def bench(
    peers: Annotated[str, Option(metavar="K,K", help="Numbers of sites.")] = "3,10",
    size: Annotated[str, Option(metavar="N,N", help="Numbers of values.")] = "118282",
    protocol: Annotated[
        str, Option(metavar="P,P", help="Also shamir-textbook and additive-textbook.")
    ] = "plain,additive,shamir",
    rounds: Annotated[int, Option(help="Measured rounds for each case.")] = 9,
    json: o.Json = False,
) -> None:
    """Measure the time and traffic of one secure average among real processes."""
    from mpcfed.tools.bench import measure

    try:
        cases = product(map(int, o.listed(peers)), map(int, o.listed(size)), o.listed(protocol))
    except ValueError:
        raise InputError("--peers and --size take whole numbers, with commas between") from None
    rows = []
    for sites, values, name in cases:
        case = measure(name, sites, values, rounds)
        if json:
            print_json(case)
        costs = case["wall_s"] * 1000, case["cpu_s"] * 1000, case["sent_bytes_per_peer"] / values
        rows.append([name, sites, values, *costs, case["coordinator_bytes"], case["max_abs_error"]])
    if not json:
        costs_named = ["wall ms", "CPU ms", "sent B/value", "coordinator B"]
        print_table(["protocol", "sites", "values", *costs_named, "error"], rows)


COMMANDS = [bench]
