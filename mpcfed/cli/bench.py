"""Measures the secure sum, and predicts it beyond what can be measured."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.output import Event, print_json, print_table
from mpcfed.errors import InputError
from mpcfed.protocol.parameters import PROTOCOLS

if TYPE_CHECKING:
    from mpcfed.tools.bench import Case

log = logging.getLogger("mpcfed")

Peers = Annotated[str | None, Option(metavar="K,K", help="Numbers of sites.")]
Sizes = Annotated[str, Option(metavar="N,N", help="Numbers of values.")]
Protocols = Annotated[
    str | None,
    Option(metavar="P,P", help=f"Any of plain, {', '.join(PROTOCOLS)}."),
]
Fields = Annotated[str, Option(metavar="F,F", help="narrow, wide.")]
Colluders = Annotated[str | None, Option(metavar="T,T", help="By default the scheme's own.")]
Dropouts = Annotated[str | None, Option(metavar="D,D", help="Sites that may be away, likewise.")]

_LARGE_SIZE = 10_000_000  # below it, a site's memory is mostly that of its libraries
_DEFAULTS = {"peers": [3, 10], "protocol": ["plain", "additive", "shamir"]}


def bench(
    folder: Annotated[
        Path | None,
        Argument(help="A party's folder, to measure across a federation's hosts. All run it."),
    ] = None,
    peers: Peers = None,
    size: Sizes = "118282",
    protocol: Protocols = None,
    field: Fields = "narrow",
    colluders: Colluders = None,
    dropouts: Dropouts = None,
    absent: Annotated[str, Option(metavar="A,A", help="Sites that really drop out.")] = "0",
    relay: Annotated[bool, Option("--relay", help="Also with every link relayed.")] = False,
    storage: Annotated[bool, Option("--storage", help="Also with durable storage.")] = False,
    rounds: Annotated[int, Option(help="Measured rounds for each case.")] = 9,
    phases: Annotated[bool, Option("--phases", help="Show a table of the phases too.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="For JSON, CSV and plots.")] = None,
    json: o.Json = False,
) -> None:
    """Measure the time, traffic and memory of one secure average among real processes."""
    given = _choices(locals()) | {"relay": [False, True] if relay else [False]}
    from mpcfed.federation.folder import Folder
    from mpcfed.tools.bench import machine
    from mpcfed.tools.bench.across_hosts import measure_across_hosts
    from mpcfed.tools.bench.local import measure_all
    from mpcfed.tools.bench.saving import Results

    if folder is None:
        cases, skipped = _sweep(_DEFAULTS, given | {"storage": sorted({False, storage})})
        measured = measure_all(cases, rounds)
    elif peers:
        raise InputError("--peers is for one machine: a folder's federation.toml lists its sites")
    else:
        own = Folder.load(folder)
        agreed = ("protocol",) if protocol else ("protocol", "colluders", "dropouts")
        defaults = {name: [getattr(own.agreement, name)] for name in agreed}
        sites = {"peers": [len(own.agreement.sites)], "storage": [storage]}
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
            named = {name: getattr(case, name) for name in ("protocol", "peers", "size", "variant")}
            results.add(named | {"skipped": reason})
        results.finish()


def estimate(
    peers: Peers = "10,100,1000",
    size: Sizes = "118282",
    protocol: Protocols = None,
    field: Fields = "narrow",
    colluders: Colluders = None,
    dropouts: Dropouts = None,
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
    from mpcfed.tools.bench.local import measure_all
    from mpcfed.tools.bench.model import CALIBRATION, CostModel, Network
    from mpcfed.tools.bench.saving import read_measurements

    network = Network(bandwidth, delay)
    cases, _ = _sweep(_DEFAULTS, given)
    if measurements:
        model = CostModel(read_measurements(measurements))
    else:
        model = CostModel(list(_with_progress(CALIBRATION, measure_all(CALIBRATION, 7))))
    rows = [model.predict(case, network) for case in cases]
    if json:
        for row in rows:
            print_json(row)
        return
    print(f"Predictions, not measurements, at {bandwidth:g} Mbit/s and {delay:g} ms each way:")
    seconds = {"wall s": "wall_s", "computing": "computing_s", "sending": "sending_s"}
    columns = seconds | {"delay": "delay_s", "CPU s": "cpu_s", "messages": "messages_per_peer"}
    _print_columns(rows, {name: _scaled(key, 1) for name, key in columns.items()} | _TRAFFIC)
    most = max(case.peers for case in model.cases)
    print(f"Fitted to {len(model.cases)} cases of up to {most} sites. Each site has a core here.")


def _choices(arguments: dict[str, Any]) -> dict[str, list[Any]]:
    """The lists of values among a command's arguments."""
    choices: dict[str, list[Any]] = {}
    for name in "peers", "size", "protocol", "field", "colluders", "dropouts", "absent":
        if (text := arguments.get(name)) is None:
            continue
        kind: Any = str if name in ("protocol", "field") else int
        try:
            choices[name] = [kind(item) for item in o.listed(text)]
        except ValueError:
            raise InputError(f"--{name} takes whole numbers, with commas between") from None
        if not choices[name]:
            raise InputError(f"--{name} needs a value")
    return choices


def _sweep(
    defaults: dict[str, Any], given: dict[str, Any]
) -> tuple[list["Case"], dict["Case", str]]:
    from mpcfed.tools.bench.case import sweep

    # In this order, so that the cases to compare are measured soon after one another.
    cases, skipped = sweep({"peers": [], "size": [], "protocol": []} | defaults | given)
    for case, reason in skipped.items():
        log.warning("skipping %s: %s", case, reason)
    return cases, skipped


def _with_progress(
    cases: Sequence["Case"], measured: Iterator[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    for number, case in enumerate(cases, 1):
        log.info("measuring %d of %d: %s", number, len(cases), case)
        yield next(measured)
    yield from measured  # nothing is left, but it ends its processes


Column = Callable[[Event], object]


def _scaled(key: str, factor: float) -> Column:
    return lambda row: None if row.get(key) is None else row[key] * factor


def _milliseconds(key: str) -> Column:
    return lambda row: None if row.get(key) is None else f"{row[key] * 1000:,.1f}"


def _megabytes(key: str) -> Column:
    return lambda row: None if row.get(key) is None else round(row[key] / 1e6)


def _spread(clock: str) -> Column:
    """Half the range between the quartiles."""
    return lambda row: (
        f"{(row[f'{clock}_q3'] - row[f'{clock}_q1']) / 2 / row[clock]:.0%}"
        if row.get(clock)
        else None
    )


_TRAFFIC: dict[str, Column] = {
    "sent B/value": lambda row: (
        f"{row['sent_bytes_per_peer'] / row['size']:,.2f}" if "sent_bytes_per_peer" in row else None
    ),
    "coordinator B": _scaled("coordinator_bytes", 1),
}


def _print_measurements(rows: Sequence[Event], by_phase: bool) -> None:
    from mpcfed.tools.bench.stopwatch import PHASES

    def shape(row: Event) -> tuple[object, ...]:
        return row["peers"], row["size"], row["relay"], row["storage"]

    timed = [row for row in rows if "cpu_s" in row]  # a coordinator knows only its own costs
    plain = {shape(row): row["cpu_s"] for row in timed if row["protocol"] == "plain"}
    _print_columns(
        rows,
        {
            "wall ms": _milliseconds("wall_s"),
            "±": _spread("wall_s"),
            "CPU ms": _milliseconds("cpu_s"),
            " ±": _spread("cpu_s"),
            "/ plain": lambda r: (
                f"{r['cpu_s'] / plain[shape(r)]:.2f}" if shape(r) in plain else None
            ),
            **_TRAFFIC,
            "peak MB": _megabytes("peak_memory_bytes"),
            "/ vector": lambda row: (
                f"{row['peak_memory_bytes'] / (4 * row['size']):.1f}"
                if row.get("peak_memory_bytes") and row["size"] >= _LARGE_SIZE
                else None
            ),
            "error": lambda row: f"{row['max_abs_error']:.0e}" if "max_abs_error" in row else None,
        },
    )
    if by_phase and timed:
        print("CPU ms by phase:")
        columns = {name: _milliseconds(f"{name}_cpu_s") for name in (*PHASES, "coordinator")}
        _print_columns(timed, columns)
    if stored := [row for row in rows if "storage_wall_s" in row]:
        print("What durable storage adds to a round:")
        costs = {"wall ms": "storage_wall_s", "CPU ms": "storage_cpu_s"}
        written = {"MB written by a site": _scaled("written_bytes_per_peer", 1e-6)}
        _print_columns(stored, {name: _milliseconds(key) for name, key in costs.items()} | written)


def _print_columns(rows: Iterable[Event], columns: dict[str, Column]) -> None:
    """After those that name the case, the columns that hold anything."""
    rows = list(rows)
    cells = {name: list(map(column, rows)) for name, column in columns.items()}
    named = {"case": "variant", "sites": "peers", "values": "size"}
    table = {name: [row[key] for row in rows] for name, key in named.items()}
    table |= {name: own for name, own in cells.items() if any(cell is not None for cell in own)}
    print_table(list(table), zip(*table.values(), strict=True))


COMMANDS = [bench, estimate]
