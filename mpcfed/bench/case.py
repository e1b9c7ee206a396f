"""What one measurement is of, and the sweeps that are made of such cases."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

from mpcfed.arithmetic.field import Field
from mpcfed.bench.inputs import weight_of
from mpcfed.errors import InputError
from mpcfed.jobs.aggregations import Average
from mpcfed.jobs.values import LONE, Entry
from mpcfed.protocol.messages import MAX_BODY_BYTES, is_wide
from mpcfed.protocol.parameters import MAX_SITES, PROTOCOLS, Parameters
from mpcfed.simulation.loopback import PLAIN
from mpcfed.tables.division import numbered_names

FIELDS = "narrow", "wide"
MAX_CASES = 10_000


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
        """What federation.toml must say for this case."""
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
        """Give the settings, with the field and the thresholds that the case really runs with."""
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
