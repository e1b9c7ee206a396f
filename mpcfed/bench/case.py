"""The cases that are measured, the sweeps made of them, and the work and room that each takes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, cast

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.seeds import SEED_BYTES
from mpcfed.bench.inputs import weight_of
from mpcfed.bench.operations import PROGRAMS, SUM, OwnProgram, PairwiseProgram, program_named
from mpcfed.errors import InputError
from mpcfed.federation.resources import allow_many_files, free_memory
from mpcfed.jobs.aggregations import Aggregation, Average
from mpcfed.jobs.bounded import BoundedAverage
from mpcfed.jobs.values import LONE, Entry
from mpcfed.protocol.messages import MAX_BODY_BYTES, is_wide
from mpcfed.protocol.parameters import MAX_SITES, PROTOCOLS, Parameters
from mpcfed.simulation.loopback import PLAIN
from mpcfed.tables.names import numbered_names
lazy from mpcfed.jobs.computation import Computation

FIELDS = "narrow", "wide"
MAX_CASES = 10_000
USUAL_SUM_SIZE = 118_282


# Rounded up from measurements. Forked sites share their libraries, which are left out.
_PROCESS_BYTES, _LINK_BYTES = 30e6, 200e3
_VECTOR_COPIES, _TRAFFIC_COPIES = 3, 3
_FILES_PER_LINK, _OTHER_FILES = 10, 64


@dataclass(frozen=True)
class BenchCase:
    """One point of a sweep: an operation, a protocol, the sites, a size and the conditions."""

    protocol: str
    peers: int
    size: int
    field: str = "narrow"
    colluders: int | None = None  # None is the scheme's default
    dropouts: int | None = None
    absent: int = 0  # sites whose processes really end, after the first round
    relay: bool = False
    storage: bool = True  # and the journal, as at a deployed peer
    operation: str = SUM
    holders: int = 0  # how many of the sites, from the first, hold the shares; 0 for all
    liars: int = 0  # with any, every update is checked

    def __post_init__(self) -> None:
        if self.protocol not in (PLAIN, *PROTOCOLS):
            known = ", ".join((PLAIN, *PROTOCOLS))
            raise InputError(f"unknown protocol {self.protocol!r}: choose {known}")
        if self.operation != SUM and not self.program:
            raise InputError(
                f"unknown operation {self.operation!r}: choose {', '.join((SUM, *PROGRAMS))}, or"
                " write FILE.py:FUNCTION for a program of your own"
            )
        if self.field not in FIELDS:
            raise InputError(f"unknown field {self.field!r}: choose {' or '.join(FIELDS)}")
        if not 3 <= self.peers <= MAX_SITES:
            raise InputError(f"a federation has from 3 to {MAX_SITES:,} sites, not {self.peers}")
        if self.size < 1 or self.absent < 0:
            raise InputError("the size must be at least 1, and the absent sites at least 0")
        if self.holders < 0:
            raise InputError("the number of holders must be at least 3, or 0 for all sites")

    def __str__(self) -> str:
        noun = self.program.noun if self.program else "values"
        return f"{self.variant} with {self.peers:,} sites and {self.size:,} {noun}"

    @property
    def program(self) -> PairwiseProgram | OwnProgram | None:
        return program_named(self.operation)

    @property
    def variant(self) -> str:
        """The name of the protocol, followed by each setting that is not the default."""
        words = {
            self.operation: self.program,
            "wide": self.field == "wide",
            f"t={self.colluders}": self.colluders is not None,
            f"D={self.dropouts}": self.dropouts is not None,
            f"absent={self.absent}": self.absent,
            "relayed": self.relay,
            f"holders={self.holders}": self.holders,
            f"liars={self.liars}": self.liars,
            "unstored": not self.storage,
        }
        return " ".join([self.protocol, *(word for word, holds in words.items() if holds)])

    @cached_property
    def parameters(self) -> Parameters:
        """The thresholds. `plain` takes those of `additive`, since both need every site."""
        protocol = "additive" if self.protocol == PLAIN else self.protocol
        names = numbered_names(self.peers)
        if self.holders > self.peers:
            raise InputError(f"{self.holders} holders are more than its {self.peers} sites")
        holders = names[: self.holders]
        thresholds = self.colluders, self.dropouts
        return Parameters.choose(names, protocol, *thresholds, holders=holders, liars=self.liars)

    @property
    def federation_settings(self) -> dict[str, Any]:
        """The settings that federation.toml must have for this case."""
        names = "protocol", "colluders", "dropouts", "liars"
        settings = {name: getattr(self.parameters, name) for name in names}
        holders = list(self.parameters.names[: self.holders])
        return settings | ({"holders": holders} if holders else {})

    @cached_property
    def aggregation(self) -> Aggregation:
        """What is measured. Among many sites an average takes the wide field for accuracy."""
        if self.program:
            return self.program.trace(self.peers, self.size)
        layout = {LONE: Entry("float32", (self.size,))}
        weights = [weight_of(site) for site in range(self.peers)]
        if self.liars:  # no made-up value is beyond 1, so no update is scaled down
            bound, least = math.sqrt(self.size), self.parameters.least
            return BoundedAverage(layout, weights, bound, self.parameters, least)
        field = Field.WIDE if self.field == "wide" else Field.NARROW
        return Average(layout, weights, self.parameters.least, field)

    @property
    def element_bytes(self) -> int:
        return 4 if self.protocol == PLAIN else int(self.aggregation.field.dtype.itemsize)

    def require_supported(self) -> None:
        """Refuse a case that its protocol cannot do, though another protocol might."""
        if self.program:
            self._require_computable()
        last_sites, can_spare = range(self.peers)[::-1], self.parameters.can_spare
        if not can_spare(last_sites[: self.absent]):
            tolerated = next(n for n in range(self.peers) if not can_spare(last_sites[: n + 1]))
            raise InputError(f"it goes on without {tolerated} sites, not {self.absent}")
        if self.size * self.element_bytes > MAX_BODY_BYTES:
            most = MAX_BODY_BYTES // self.element_bytes
            raise InputError(f"a sum in its field has at most {most:,} values")

    def _require_computable(self) -> None:
        if self.protocol == PLAIN:
            raise InputError("it has no shares to compute on")
        if self.liars:
            raise InputError("only an average is checked against liars, and no program")
        if self.absent:
            raise InputError("a program needs the values of every site")
        most = MAX_BODY_BYTES // (2 * Field.WIDE.dtype.itemsize)
        if self.size > most and isinstance(self.program, PairwiseProgram):
            raise InputError(f"a sum holds at most {most:,} pairs of operands")
        _ = self.aggregation  # tracing refuses a program that is too large

    def describe(self) -> dict[str, Any]:
        """Return the settings, with the field and the thresholds that the case really uses."""
        if self.protocol == PLAIN:
            used: dict[str, Any] = {"field": None, "colluders": 0, "dropouts": 0}
        else:
            used = {name: getattr(self.parameters, name) for name in ("colluders", "dropouts")}
            used["field"] = FIELDS[is_wide(self.aggregation.field)]
        return asdict(self) | used | {"variant": self.variant}


def sweep(choices: Mapping[str, Sequence[Any]]) -> tuple[list[BenchCase], dict[BenchCase, str]]:
    """Combine the choices into cases. Return those that can run, and why the others cannot.

    A size of None stands for the operation's usual one.
    """
    if math.prod(map(len, choices.values())) > MAX_CASES:
        raise InputError(f"a sweep has at most {MAX_CASES:,} cases")
    cases: dict[BenchCase, None] = {}
    for values in product(*choices.values()):
        settings = dict(zip(choices, values, strict=True))
        program = program_named(settings.get("operation", SUM))
        if settings["size"] is None:
            settings["size"] = program.usual_size if program else USUAL_SUM_SIZE
        case = BenchCase(**settings)
        if program or case.liars:  # it always takes the wide field, and is measured once for both
            case = replace(case, field="narrow")
        if case.protocol == PLAIN:  # it has no field or thresholds, and is measured once for all
            case = replace(case, field="narrow", colluders=None, dropouts=None, holders=0, liars=0)
        cases[case] = None
    skipped = {}
    for case in cases:
        try:
            case.require_supported()
        except InputError as error:
            skipped[case] = str(error)
    if len(skipped) == len(cases):
        raise InputError("\n".join(f"cannot run {case}: {why}" for case, why in skipped.items()))
    return [case for case in cases if case not in skipped], skipped


class Work(NamedTuple):
    """What one site does in one round."""

    hops: int  # one-way delays that follow one another
    messages: int  # that it sends, and as many that it receives
    payload: float  # bytes that it sends, without heads and framing
    expanded: int = 0  # bytes that it draws from seeds
    products: float = 0  # of field elements, to evaluate and interpolate polynomials


def count_work(case: BenchCase) -> Work:
    """Count a site's work in the sum of a round with direct links, with every site present.

    Where only some sites are holders, it is a holder's work, which is the most.
    """
    if case.holders:
        return _holders_work(case)
    sites, others, width = case.peers, case.peers - 1, case.element_bytes
    if case.protocol == PLAIN:
        return Work(2, 2 * others, 2 * others * case.size / sites * width)
    scheme = case.parameters.scheme(case.aggregation.field)
    columns, drawn = scheme.columns(case.size), len(scheme.random_sites(0))
    seeds = drawn if scheme.seeded else 0
    dealt = scheme.share([0])[1:]  # by site 0, to the others
    whole = sum(not isinstance(share.content, bytes) for share in dealt)
    shares = whole * columns * width + seeds * SEED_BYTES
    pieces_and_slices = others * (1 + scheme.packing) * columns / sites * width
    bitmaps = (2 * others + 1) * -(-sites // 8)  # two in each vote, and one in the report
    computed_rows = sites - drawn + (scheme.packing + sites - scheme.threshold) / sites
    is_polynomial = PROTOCOLS[case.protocol].survives_dropouts
    return Work(
        hops=6,  # share, report, proposal, vote, piece, slice
        messages=4 * others + 1,
        payload=shares + pieces_and_slices + bitmaps,
        expanded=(drawn + seeds) * columns * width,  # as the dealer, and as a holder
        products=computed_rows * scheme.threshold * columns if is_polynomial else 0,
    )


def count_dealers_work(case: BenchCase) -> Work:
    """Count the work of a site that is no holder. Its payload is the mean of both directions."""
    scheme, width = case.parameters.scheme(case.aggregation.field), case.element_bytes
    columns, drawn = scheme.columns(case.size), case.parameters.colluders
    whole = case.holders - drawn  # the other holders get seeds
    payload = (whole * columns + case.size) * width / 2
    return Work(
        2, case.holders, payload, drawn * columns * width, whole * scheme.threshold * columns
    )


def _holders_work(case: BenchCase) -> Work:
    """Count what a holder does among the holders, and then for each of the other sites."""
    field = FIELDS[is_wide(case.aggregation.field)]
    among = count_work(replace(case, peers=case.holders, holders=0, field=field, liars=0))
    others, width = case.peers - case.holders, case.element_bytes
    share = case.parameters.scheme(case.aggregation.field).columns(case.size) * width
    return Work(
        hops=among.hops + 1,  # the vote on the result, which brings the others their parts of it
        messages=among.messages + case.peers - 1,
        payload=among.payload + others * case.size / case.holders * width,
        expanded=among.expanded + others * share * case.parameters.colluders // case.holders,
        products=among.products,
    )


def require_room(cases: Iterable[BenchCase], *, all_sites: bool = True) -> None:
    """Check that there are memory and open files for all of each case's sites, or for just one."""
    memory, files = free_memory(), allow_many_files()
    for case in cases:
        holders = case.holders or case.peers
        vectors = _VECTOR_COPIES * case.size * case.element_bytes
        traffic = (_TRAFFIC_COPIES + case.relay) * count_work(case).payload
        at_a_site = _PROCESS_BYTES + vectors
        at_a_holder = _LINK_BYTES * case.peers + traffic
        if case.program:  # a flight's messages grow with the number of holders
            traced = cast("Computation", case.aggregation)
            at_a_holder += case.program.memory(traced) * (1 + holders / 10)
        needed = at_a_site + at_a_holder
        if all_sites:  # the other ends of the holders' links take as much as theirs again
            needed = at_a_site * case.peers + at_a_holder * min(2 * holders, case.peers)
        if memory < needed:
            raise InputError(
                f"{case} needs about {needed / 1e9:,.1f} GB of memory, and {memory / 1e9:,.1f} GB"
                " are free. Leave it out: `mpcfed estimate` predicts it"
            )
        needed = _OTHER_FILES + _FILES_PER_LINK * case.peers
        if files < needed:
            raise InputError(
                f"{case} needs about {needed:,} open files in a process, and the limit is"
                f" {files:,}: raise it (ulimit -Hn)"
            )
