"""The `bench` and `estimate` commands, which measure sums and programs, and predict sums."""

import logging
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.output import Event, print_json, print_table, progress_bar
from mpcfed.errors import InputError
from mpcfed.protocol.parameters import PROTOCOLS
lazy from mpcfed.bench import machine
lazy from mpcfed.bench.across_hosts import measure_across_hosts
lazy from mpcfed.bench.case import BenchCase, sweep
lazy from mpcfed.bench.local import measure_all
lazy from mpcfed.bench.model import CALIBRATION, CALIBRATION_ROUNDS, CostModel, Network
lazy from mpcfed.bench.parties import PHASES
lazy from mpcfed.bench.saving import Results, read_measurements
lazy from mpcfed.federation.folder import Folder

log = logging.getLogger("mpcfed")

Figures = dict[str, Any]
Peers = Annotated[str | None, Option(metavar="K,K", help="Numbers of sites.")]
Sizes = Annotated[str, Option(metavar="N,N", help="Numbers of values.")]
Protocols = Annotated[str | None, Option(metavar="P,P", help=f"plain, {', '.join(PROTOCOLS)}.")]
Fields = Annotated[str, Option(metavar="F,F", help="narrow, wide.")]
Colluders = Annotated[str | None, Option(metavar="T,T", help="By default the scheme's own.")]
Dropouts = Annotated[str | None, Option(metavar="D,D", help="Sites that may be away, likewise.")]
Holders = Annotated[
    str | None,
    Option(
        metavar="H,H", help="How many of the sites hold shares. 0, the default, is all of them."
    ),
]

_LARGE_SIZE = 10_000_000  # below it, a site's memory is mostly that of its libraries
_LISTED = dict.fromkeys(("operation", "protocol", "field"), str) | dict.fromkeys(
    ("peers", "size", "colluders", "dropouts", "absent", "holders", "liars"), int
)
_DEFAULTS = {"peers": [3, 10], "protocol": ["plain", "additive", "shamir"]}


def bench(
    folder: Annotated[
        Path | None,
        Argument(help="A party's folder, to measure across a federation's hosts. All run it."),
    ] = None,
    peers: Peers = None,
    operation: Annotated[
        str,
        Option(metavar="O,O", help="sum, multiply, compare, or FILE.py:FUNCTION for your program."),
    ] = "sum",
    size: Annotated[
        str | None,
        Option(
            metavar="N,N",
            help="Numbers of values (by default 118282), products (100000) or comparisons (2000)."
            " Your own function is given it (100).",
        ),
    ] = None,
    protocol: Protocols = None,
    field: Fields = "narrow",
    colluders: Colluders = None,
    dropouts: Dropouts = None,
    holders: Holders = None,
    liars: Annotated[
        str | None,
        Option(metavar="L,L", help="Sites that may lie. 0,1 shows what the check costs."),
    ] = None,
    absent: Annotated[str, Option(metavar="A,A", help="Sites that really drop out.")] = "0",
    relay: Annotated[bool, Option("--relay", help="Also with every link relayed.")] = False,
    storage: Annotated[
        bool | None,
        Option(
            help="Storage and the journal are on, as at a deployed peer. --storage measures each"
            " case without them too, to show what they add, and --no-storage only without them.",
            show_default=False,
        ),
    ] = None,
    rounds: Annotated[int, Option(help="Measured rounds for each case.")] = 9,
    phases: Annotated[bool, Option("--phases", help="Show a table of the phases too.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="For JSON, CSV and plots.")] = None,
    json: o.Json = False,
) -> None:
    """Measure the time, traffic and memory of an average or a program among real processes."""
    given = _choices(locals()) | {"relay": [False, True] if relay else [False]}
    if folder is None:
        only_programs = {} if "sum" in given["operation"] else {"protocol": ["additive", "shamir"]}
        stored = {None: [True], True: [False, True], False: [False]}[storage]
        cases, skipped = _sweep(_DEFAULTS | only_programs, given | {"storage": stored})
        measured = measure_all(cases, rounds)
    elif peers or holders:
        raise InputError(
            "--peers and --holders are for one machine: a folder's federation.toml lists its sites"
            " and its holders"
        )
    else:
        own = Folder.load(folder)
        agreed = ("protocol",) if protocol else ("protocol", "colluders", "dropouts", "liars")
        defaults = {name: [getattr(own.agreement, name)] for name in agreed}
        sites = {"peers": [len(own.agreement.sites)], "storage": [storage is not False]}
        defaults["holders"] = [len(own.agreement.holders or ())]
        cases, skipped = _sweep(defaults, given | sites)
        measured = measure_across_hosts(own, cases, rounds)

    results, hardware, rows = Results(out) if out else None, machine.describe(), []
    for figures in measured if json else _with_progress(cases, measured):
        rows.append(figures | {"machine": hardware})
        if results:
            results.add(rows[-1])
        if json:
            print_json(rows[-1])
    if not json:
        _print_measurements(rows, phases)
        print(machine.in_words(hardware))
    if results:
        for case, reason in skipped.items():
            names = "operation", "protocol", "peers", "size", "variant"
            results.add({name: getattr(case, name) for name in names} | {"skipped": reason})
        results.finish()


def estimate(
    peers: Peers = "10,100,1000",
    size: Sizes = "118282",
    protocol: Protocols = None,
    field: Fields = "narrow",
    colluders: Colluders = None,
    dropouts: Dropouts = None,
    holders: Holders = None,
    bandwidth: Annotated[float, Option(metavar="MBIT", help="Each site's, in Mbit/s.")] = 100,
    delay: Annotated[float, Option(metavar="MS", help="One way, in milliseconds.")] = 10,
    measurements: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH", help="From `bench --out` or `--json`. By default it measures first."
        ),
    ] = None,
    json: o.Json = False,
) -> None:
    """Predict the time and traffic of a round, for given links and up to 1,000 sites."""
    given = _choices(locals())
    network = Network(bandwidth, delay)
    cases, _ = _sweep(_DEFAULTS, given)
    if measurements:
        model = CostModel(read_measurements(measurements))
    else:
        # `additive` tells the price of a seed apart from that of a product.
        has_plain = any(case.protocol == "plain" for case in cases)
        needed = [case for case in CALIBRATION if has_plain or case.protocol != "plain"]
        model = CostModel(list(_with_progress(needed, measure_all(needed, CALIBRATION_ROUNDS))))
    rows = [model.predict(case, network) for case in cases]
    if json:
        for row in rows:
            print_json(row)
        return
    print(f"Predictions, not measurements, at {bandwidth:g} Mbit/s and {delay:g} ms each way:")
    seconds = {"wall s": "wall_s", "computing": "computing_s", "sending": "sending_s"}
    columns = seconds | {"delay": "delay_s", "CPU s": "cpu_s", "messages": "messages_per_peer"}
    _print_cases(rows, lambda row: {n: row[key] for n, key in columns.items()} | _traffic(row))
    most = max(case.peers for case in model.cases)
    print(f"Fitted to {len(model.cases)} cases of up to {most} sites. Each site has a core here.")
    if not model.storage:
        print("Those had storage and the journal off, so a deployed peer takes longer.")


def _choices(arguments: dict[str, Any]) -> dict[str, list[Any]]:
    """Parse those of a command's arguments that take lists of values."""
    choices: dict[str, list[Any]] = {}
    for name, kind in _LISTED.items():
        if (text := arguments.get(name)) is None:
            continue
        try:
            choices[name] = [kind(item) for item in o.listed(text)]
        except ValueError:
            raise InputError(f"--{name} takes whole numbers, with commas between") from None
        if not choices[name]:
            raise InputError(f"--{name} needs a value")
    return choices


def _sweep(
    defaults: dict[str, Any], given: dict[str, Any]
) -> tuple[list[BenchCase], dict[BenchCase, str]]:
    # In this order, so that the cases to compare are measured soon after one another.
    order: dict[str, Any] = {"operation": ["sum"], "peers": [], "size": [None], "protocol": []}
    if any(given.get("holders", [])) or any(given.get("liars", [])):  # only shamir has them
        defaults = defaults | {"protocol": ["shamir"]}
    cases, skipped = sweep(order | defaults | given)
    for case, reason in skipped.items():
        log.warning("skipping %s: %s", case, reason)
    return cases, skipped


def _with_progress(cases: Sequence[BenchCase], measured: Iterator[Figures]) -> Iterator[Figures]:
    with progress_bar(animated=False) as show:  # or drawing it would count in the figures
        for done, case in enumerate(cases):
            show(done, len(cases), f"measuring {done + 1} of {len(cases)}: {case}")
            yield next(measured)
        show(len(cases), len(cases), "measured", minor=True)
    yield from measured  # nothing is left, but it now ends its processes


def _print_measurements(rows: Sequence[Event], by_phase: bool) -> None:
    shape = itemgetter("operation", "peers", "size", "relay", "storage")
    timed = [row for row in rows if "cpu_s" in row]  # a coordinator knows only its own costs
    plain = {shape(row): row["cpu_s"] for row in timed if row["protocol"] == "plain"}
    sharing = itemgetter("protocol", "colluders", "dropouts", "holders", "absent")
    usual = [row for row in reversed(timed) if not row["liars"]]  # the first field given counts
    unchecked = {(shape(row), sharing(row)): row["cpu_s"] for row in usual}

    def main_figures(row: Event) -> Figures:
        is_program = row["operation"] != "sum"
        vector_bytes = 4 * row["size"] if row["size"] >= _LARGE_SIZE and not is_program else None
        without_check = unchecked.get((shape(row), sharing(row))) if row["liars"] else None
        return {
            "wall ms": _in_units(row.get("wall_s"), 1e-3),
            "±": _spread(row, "wall_s"),
            "CPU ms": _in_units(row.get("cpu_s"), 1e-3),
            " ±": _spread(row, "cpu_s"),
            "/ plain": _in_units(row.get("cpu_s"), plain.get(shape(row)), ".2f"),
            "/ unchecked": _in_units(row.get("cpu_s"), without_check, ".2f"),
            "round CPU ms": _in_units(row.get("round_cpu_s"), 1e-3) if is_program else None,
            **_traffic(row),
            "peak MB": _in_units(row.get("peak_memory_bytes"), 1e6, ",.0f"),
            "/ vector": _in_units(row.get("peak_memory_bytes"), vector_bytes),
            "error": _in_units(row.get("max_abs_error"), 1, ".0e"),
        }

    def storage_figures(row: Event) -> Figures:
        return {
            "wall ms": _in_units(row["storage_wall_s"], 1e-3),
            "CPU ms": _in_units(row["storage_cpu_s"], 1e-3),
            "MB written by a site": row["written_bytes_per_peer"] / 1e6,
        }

    _print_cases(rows, main_figures)
    if by_phase and timed:
        print("CPU ms by phase:")
        parts = [p for p in PHASES if any(row[f"{p}_cpu_s"] for row in timed)] + ["coordinator"]
        _print_cases(timed, lambda row: {n: _in_units(row[f"{n}_cpu_s"], 1e-3) for n in parts})
    if stored := [row for row in rows if "storage_wall_s" in row]:
        print("What durable storage adds to a round:")
        _print_cases(stored, storage_figures)


def _in_units(value: float | None, unit: float | None, layout: str = ",.1f") -> str | None:
    return format(value / unit, layout) if value is not None and unit else None


def _spread(row: Event, clock: str) -> str | None:
    """Give half the range between the quartiles, as a percentage of the median."""
    half_range = (row.get(f"{clock}_q3", 0) - row.get(f"{clock}_q1", 0)) / 2
    return _in_units(half_range, row.get(clock), ".0%")


def _traffic(row: Event) -> Figures:
    sent = _in_units(row.get("sent_bytes_per_peer"), row["size"], ",.2f")
    return {"sent B/value": sent, "coordinator B": row["coordinator_bytes"]}


def _print_cases(rows: Sequence[Event], figures_of: Callable[[Event], Figures]) -> None:
    """Print a line for each case, and leave out the columns that are empty in every line."""
    lines = [
        {"case": row["variant"], "sites": row["peers"], "values": row["size"]} | figures_of(row)
        for row in rows
    ]
    shown = [name for name in lines[0] if any(line[name] is not None for line in lines)]
    print_table(shown, ([line[name] for name in shown] for line in lines))
