"""The cases that are measured, the sweeps made of them, and the work and room that each takes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.seeds import SEED_BYTES
from mpcfed.bench.inputs import weight_of
from mpcfed.errors import InputError
from mpcfed.federation.resources import allow_many_files, free_memory
from mpcfed.jobs.aggregations import Average
from mpcfed.jobs.values import LONE, Entry
from mpcfed.protocol.messages import MAX_BODY_BYTES, is_wide
from mpcfed.protocol.parameters import MAX_SITES, PROTOCOLS, Parameters
from mpcfed.simulation.loopback import PLAIN
from mpcfed.tables.names import numbered_names

FIELDS = "narrow", "wide"
MAX_CASES = 10_000


# Rounded up from measurements. Forked sites share their libraries, which are left out.
_PROCESS_BYTES, _LINK_BYTES = 30e6, 200e3
_VECTOR_COPIES, _TRAFFIC_COPIES = 3, 3
_FILES_PER_LINK, _OTHER_FILES = 10, 64


@dataclass(frozen=True)
class BenchCase:
    """One point of a sweep: a protocol, a number of sites, a size and the conditions."""

    protocol: str
    peers: int
    size: int
    field: str = "narrow"
    colluders: int | None = None  # None is the scheme's default
    dropouts: int | None = None
    absent: int = 0  # sites whose processes really end, after the first round
    relay: bool = False
    storage: bool = False

    def __post_init__(self) -> None:
        if self.protocol not in (PLAIN, *PROTOCOLS):
            known = ", ".join((PLAIN, *PROTOCOLS))
            raise InputError(f"unknown protocol {self.protocol!r}: choose {known}")
        if self.field not in FIELDS:
            raise InputError(f"unknown field {self.field!r}: choose {' or '.join(FIELDS)}")
        if not 3 <= self.peers <= MAX_SITES:
            raise InputError(f"a federation has from 3 to {MAX_SITES:,} sites, not {self.peers}")
        if self.size < 1 or self.absent < 0:
            raise InputError("the size must be at least 1, and the absent sites at least 0")

    def __str__(self) -> str:
        return f"{self.variant} with {self.peers:,} sites and {self.size:,} values"

    @property
    def variant(self) -> str:
        """The name of the protocol, followed by each setting that is not the default."""
        words = {
            "wide": self.field == "wide",
            f"t={self.colluders}": self.colluders is not None,
            f"D={self.dropouts}": self.dropouts is not None,
            f"absent={self.absent}": self.absent,
            "relayed": self.relay,
            "stored": self.storage,
        }
        return " ".join([self.protocol, *(word for word, holds in words.items() if holds)])

    @cached_property
    def parameters(self) -> Parameters:
        """The thresholds. `plain` takes those of `additive`, since both need every site."""
        protocol = "additive" if self.protocol == PLAIN else self.protocol
        names = numbered_names(self.peers)
        return Parameters.choose(names, protocol, self.colluders, self.dropouts)

    @property
    def federation_settings(self) -> dict[str, Any]:
        """The settings that federation.toml must have for this case."""
        return {n: getattr(self.parameters, n) for n in ("protocol", "colluders", "dropouts")}

    @cached_property
    def average(self) -> Average:
        """The aggregation to measure. Among many sites it takes the wide field for accuracy."""
        layout = {LONE: Entry("float32", (self.size,))}
        weights = [weight_of(site) for site in range(self.peers)]
        field = Field.WIDE if self.field == "wide" else Field.NARROW
        return Average(layout, weights, self.parameters.quorum, field)

    @property
    def element_bytes(self) -> int:
        return 4 if self.protocol == PLAIN else int(self.average.field.dtype.itemsize)

    def require_supported(self) -> None:
        """Refuse a case that its protocol cannot do, though another protocol might."""
        tolerated = self.parameters.dropouts
        if self.absent > tolerated:
            raise InputError(f"it goes on without {tolerated} sites, not {self.absent}")
        if self.size * self.element_bytes > MAX_BODY_BYTES:
            most = MAX_BODY_BYTES // self.element_bytes
            raise InputError(f"a sum in its field has at most {most:,} values")

    def describe(self) -> dict[str, Any]:
        """Return the settings, with the field and the thresholds that the case really uses."""
        if self.protocol == PLAIN:
            used: dict[str, Any] = {"field": None, "colluders": 0, "dropouts": 0}
        else:
            used = {name: getattr(self.parameters, name) for name in ("colluders", "dropouts")}
            used["field"] = FIELDS[is_wide(self.average.field)]
        return asdict(self) | used | {"variant": self.variant}


def sweep(choices: Mapping[str, Sequence[Any]]) -> tuple[list[BenchCase], dict[BenchCase, str]]:
    """Combine the choices into cases. Return those that can run, and why the others cannot."""
    if math.prod(map(len, choices.values())) > MAX_CASES:
        raise InputError(f"a sweep has at most {MAX_CASES:,} cases")
    cases: dict[BenchCase, None] = {}
    for values in product(*choices.values()):
        case = BenchCase(**dict(zip(choices, values, strict=True)))
        if case.protocol == PLAIN:  # it has no field or thresholds, and is measured once for all
            case = replace(case, field="narrow", colluders=None, dropouts=None)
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
    """Count a site's work in a round with direct links in which every site is present."""
    sites, others, width = case.peers, case.peers - 1, case.element_bytes
    if case.protocol == PLAIN:
        return Work(2, 2 * others, 2 * others * case.size / sites * width)
    scheme = case.parameters.scheme(case.average.field)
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


def require_room(cases: Iterable[BenchCase], *, all_sites: bool = True) -> None:
    """Check that there are memory and open files for all of each case's sites, or for just one."""
    memory, files = free_memory(), allow_many_files()
    for case in cases:
        vectors = _VECTOR_COPIES * case.size * case.element_bytes
        traffic = (_TRAFFIC_COPIES + case.relay + case.storage) * count_work(case).payload
        at_a_site = _PROCESS_BYTES + _LINK_BYTES * case.peers + vectors + traffic
        needed = at_a_site * (case.peers if all_sites else 1)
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
