"""What all parties agree on beforehand: who takes part, the thresholds and the deadlines."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from mpcfed.errors import InputError

if TYPE_CHECKING:
    from mpcfed.arithmetic.field import Field
    from mpcfed.sharing.scheme import Scheme

MAX_SITES = 1000
MIN_WEIGHT, MAX_WEIGHT = 1e-3, 1e12


@dataclass(frozen=True)
class Deadlines:
    """In seconds."""

    silence: float = 30  # a party that is not heard for this long is away
    slow: float = 3600  # a round goes on without a site that is present but takes this long
    linger: float = 120  # a finished party serves those who lack the result for this long
    give_up: float = 7 * 86400  # a run that makes no progress for this long has failed


@dataclass(frozen=True)
class Parameters:
    """Sites are numbered by their place in `names`, and the coordinator comes after them."""

    names: tuple[str, ...]
    protocol: str
    colluders: int
    dropouts: int
    deadlines: Deadlines

    @classmethod
    def choose(
        cls,
        names: Sequence[str],
        protocol: str = "shamir",
        colluders: int | None = None,
        dropouts: int | None = None,
        deadlines: Deadlines = Deadlines(),
    ) -> "Parameters":
        """Fill in the protocol's default thresholds, and refuse unsafe ones."""
        sites = len(names)
        if sites < 3:
            raise InputError(
                f"a federation needs at least 3 sites, not {sites}: "
                "of two, each could subtract its own update from the sum"
            )
        if sites > MAX_SITES:
            raise InputError(f"a federation has at most {MAX_SITES} sites, not {sites}")
        if protocol not in PROTOCOLS:
            raise InputError(f"unknown protocol {protocol!r}: choose {', '.join(PROTOCOLS)}")
        default_colluders, default_dropouts = PROTOCOLS[protocol].thresholds(sites)
        t = default_colluders if colluders is None else colluders
        d = default_dropouts if dropouts is None else dropouts
        if d and not PROTOCOLS[protocol].survives_dropouts:
            raise InputError(f"{protocol} needs the share of every site, so dropouts must be 0")
        if t < 1 or d < 0 or sites - d <= t + d or sites - d < t + 2:
            raise InputError(
                f"{sites} sites cannot bear {t} colluders and {d} dropouts: it takes"
                " colluders >= 1, sites > colluders + 2 * dropouts, and"
                " sites >= colluders + dropouts + 2"
            )
        return cls(tuple(names), protocol, t, d, deadlines)

    @cached_property
    def sites(self) -> int:
        return len(self.names)

    @cached_property
    def quorum(self) -> int:
        return self.sites - self.dropouts

    @cached_property
    def coordinator(self) -> int:
        return self.sites

    def scheme(self, field: "Field") -> "Scheme":
        return PROTOCOLS[self.protocol].scheme(self, field)

    def name(self, *parties: int) -> str:
        return ", ".join(self.named(parties))

    def named(self, parties: Iterable[int]) -> list[str]:
        return [self.names[p] if p < self.sites else "the coordinator" for p in sorted(parties)]


@dataclass(frozen=True)
class Protocol:
    scheme: Callable[[Parameters, "Field"], "Scheme"]
    thresholds: Callable[[int], tuple[int, int]]  # the default colluders and dropouts for K sites
    survives_dropouts: bool


# The schemes are imported on use, so that a coordinator never loads the kernels.


def _shamir(*, textbook: bool) -> Protocol:
    def scheme(parameters: Parameters, field: "Field") -> "Scheme":
        from mpcfed.sharing.shamir import Shamir

        t = parameters.colluders
        packing = 1 if textbook else parameters.quorum - t
        return Shamir(field, parameters.sites, t, packing=packing, seeded=not textbook)

    return Protocol(scheme, lambda k: (max(1, (k - 1) // 3), 1 if k == 4 else k // 5), True)


def _additive(*, textbook: bool) -> Protocol:
    def scheme(parameters: Parameters, field: "Field") -> "Scheme":
        from mpcfed.sharing.additive import Additive

        return Additive(field, parameters.sites, seeded=not textbook, pairwise=not textbook)

    return Protocol(scheme, lambda k: (k - 2, 0), False)


PROTOCOLS = {
    "shamir": _shamir(textbook=False),
    "additive": _additive(textbook=False),
    "shamir-textbook": _shamir(textbook=True),
    "additive-textbook": _additive(textbook=True),
}
