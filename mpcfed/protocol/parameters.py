"""What all parties agree on beforehand: who takes part, the thresholds and the deadlines."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from mpcfed.errors import InputError

if TYPE_CHECKING:
    from mpcfed.arithmetic.field import Field
    from mpcfed.sharing.scheme import Scheme

MAX_SITES = 1000
MIN_WEIGHT, MAX_WEIGHT = 1e-3, 1e12


@dataclass(frozen=True)
class Deadlines:
    """How long the parties wait for each other, in seconds."""

    silence: float = 30  # a party that is not heard for this long is away
    slow: float = 3600  # a round goes on without a site that is present but takes this long
    linger: float = 120  # a finished party serves those who lack the result for this long
    give_up: float = 7 * 86400  # a run that makes no progress for this long has failed


@dataclass(frozen=True)
class Parameters:
    """Who takes part, how vectors are shared, and how many sites may be corrupt or away.

    Sites are numbered by their place in `names`, and the coordinator comes after them.
    """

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
    ) -> Parameters:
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
                f"with {sites} sites, colluders = {t} and dropouts = {d} are not allowed. The rules"
                " are colluders >= 1, dropouts >= 0, sites > colluders + 2 * dropouts, and"
                " sites >= colluders + dropouts + 2"
            )
        return cls(tuple(names), protocol, t, d, deadlines)

    @cached_property
    def sites(self) -> int:
        return len(self.names)

    @cached_property
    def holders(self) -> frozenset[int]:
        """The sites that hold shares, vote and open. Today these are all sites."""
        return frozenset(range(self.sites))

    @cached_property
    def quorum(self) -> int:
        """How many holders' equal votes decide a round."""
        return len(self.holders) - self.dropouts

    @cached_property
    def coordinator(self) -> int:
        return self.sites

    def scheme(self, field: Field) -> Scheme:
        """Make the sharing scheme. It is imported only now, so a coordinator loads no kernels."""
        make = resolve_name(f"mpcfed.sharing.{PROTOCOLS[self.protocol].maker}")
        scheme: Scheme = make(field, len(self.holders), self.colluders, self.quorum)
        # With fewer shares, those of the colluders would have to tell something of the secrets.
        if not (least := self.colluders + scheme.packing) <= scheme.threshold <= self.quorum:
            raise InputError(
                f"{self.protocol} opens a sum from {scheme.threshold} shares, which must be at"
                f" least colluders + packing ({least}) and at most the quorum ({self.quorum})"
            )
        return scheme

    def name(self, *parties: int) -> str:
        """Name the parties in one text, for a message."""
        return ", ".join(self.named(parties))

    def named(self, parties: Iterable[int]) -> list[str]:
        return [self.names[p] if p < self.sites else "the coordinator" for p in sorted(parties)]


@dataclass(frozen=True)
class Protocol:
    """A sharing scheme that a federation can choose by name, with its default thresholds."""

    maker: str  # in mpcfed.sharing; it takes the field, the sites, the colluders and the quorum
    thresholds: Callable[[int], tuple[int, int]]  # the default colluders and dropouts for K sites
    survives_dropouts: bool = False


def _about_a_third(sites: int) -> tuple[int, int]:
    return max(1, (sites - 1) // 3), 1 if sites == 4 else sites // 5


PROTOCOLS = {
    "shamir": Protocol("shamir:packed", _about_a_third, survives_dropouts=True),
    "additive": Protocol("additive:pairwise", lambda sites: (sites - 2, 0)),
    "shamir-textbook": Protocol("shamir:textbook", _about_a_third, survives_dropouts=True),
    "additive-textbook": Protocol("additive:textbook", lambda sites: (sites - 2, 0)),
}
