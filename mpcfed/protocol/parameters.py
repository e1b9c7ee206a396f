"""What all parties agree on beforehand: who takes part, the thresholds and the deadlines."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from mpcfed.errors import InputError

if TYPE_CHECKING:
    from mpcfed.arithmetic.field import Field
    from mpcfed.sharing.scheme import Scheme

MAX_SITES = 1000  # with data
MAX_HOLDERS = 100  # that a federation may name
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

    Sites are numbered by their place in `names`: first the `dealers`, which have data, then any
    holders without data, and then the coordinator. `colluders` and `dropouts` count holders.
    Against up to `liars` sites that send false messages, no honest site takes a false sum.
    """

    names: tuple[str, ...]
    protocol: str
    colluders: int
    dropouts: int
    deadlines: Deadlines
    named_holders: frozenset[int]  # empty if every site is a holder, as by default
    dealers: int  # how many sites have data
    corrupt_dealers: int  # how many of those may be corrupt
    least: int  # the fewest members of an average to which all of them deal
    liars: int = 0

    @classmethod
    def choose(
        cls,
        names: Sequence[str],
        protocol: str = "shamir",
        colluders: int | None = None,
        dropouts: int | None = None,
        deadlines: Deadlines = Deadlines(),
        *,
        holders: Collection[str] = (),
        without_data: Sequence[str] = (),
        corrupt_dealers: int | None = None,
        least: int | None = None,
        liars: int = 0,
    ) -> Parameters:
        """Fill in the default thresholds, and refuse unsafe ones. `names` are the sites with data.

        `holders` may name any of those, and must name all the sites `without_data`.
        """
        dealers, everyone = len(names), (*names, *without_data)
        if dealers < 3:
            raise InputError(
                f"a federation needs at least 3 sites{' with data' * bool(without_data)}, not"
                f" {dealers}: of two, each could subtract its own update from the sum"
            )
        if dealers > MAX_SITES:
            raise InputError(f"a federation has at most {MAX_SITES} sites, not {dealers}")
        if protocol not in PROTOCOLS:
            raise InputError(f"unknown protocol {protocol!r}: choose {', '.join(PROTOCOLS)}")
        named = _number_holders(everyone, holders, without_data, protocol)
        count, what = (len(named), "holders") if named else (dealers, "sites")
        t, d = _thresholds(protocol, count, colluders, dropouts, what)
        _check_liars(liars, protocol, count, t, d, what)
        if named:
            holding = min(t, len(named) - len(without_data))
            bounds = _dealers_bounds(dealers, holding, corrupt_dealers, least)
        elif corrupt_dealers is None and least is None:
            bounds = t, dealers - d
        else:
            raise InputError(
                "corrupt_dealers and least go with `holders`. Where every site is a holder, set"
                " colluders and dropouts instead"
            )
        return cls(everyone, protocol, t, d, deadlines, named, dealers, *bounds, liars)

    @cached_property
    def sites(self) -> int:
        return len(self.names)

    @cached_property
    def dealer_names(self) -> tuple[str, ...]:
        return self.names[: self.dealers]

    @cached_property
    def holders(self) -> frozenset[int]:
        """The sites that hold shares, vote and open."""
        return self.named_holders or frozenset(range(self.sites))

    @cached_property
    def quorum(self) -> int:
        """How many holders' equal votes decide a round."""
        return len(self.holders) - self.dropouts

    def least_of(self, drawn: int) -> int:
        """Return the fewest members of an average to which only so many sites are drawn to deal."""
        in_proportion = -(-drawn * self.least // self.dealers)
        least = in_proportion if self.named_holders else drawn - self.dropouts
        return max(self.corrupt_dealers + 2, least)

    def least_passing(self, least: int) -> int:
        """Return how many members must pass their check, in a round that needs `least` to deal."""
        return max(self.corrupt_dealers + 2, least - self.liars)

    def can_spare(self, sites: Collection[int]) -> bool:
        """Return whether averages can go on without all these sites."""
        holders = sum(site in self.holders for site in sites)
        dealers = sum(site < self.dealers for site in sites)
        return holders <= self.dropouts and dealers <= self.dealers - self.least

    def linked(self, party: int) -> list[int]:
        """Return the parties to which this one has links. Only a holder has one to every site."""
        if party in self.holders or party == self.coordinator:
            return [other for other in range(self.sites + 1) if other != party]
        return [*sorted(self.holders), self.coordinator]

    @cached_property
    def coordinator(self) -> int:
        return self.sites

    def scheme(self, field: Field) -> Scheme:
        """Make the sharing scheme. It is imported only now, so a coordinator loads no kernels."""
        make = resolve_name(f"mpcfed.sharing.{PROTOCOLS[self.protocol].maker}")
        honest = self.quorum - self.liars  # their shares alone must fix every polynomial
        scheme: Scheme = make(field, len(self.holders), self.colluders, honest)
        # With fewer shares, those of the colluders would have to tell something of the secrets.
        if not (least := self.colluders + scheme.packing) <= scheme.threshold <= self.quorum:
            raise InputError(
                f"{self.protocol} opens a sum from {scheme.threshold} shares, which must be at"
                f" least colluders + packing ({least}) and at most the quorum ({self.quorum})"
            )
        return scheme.among(self.holders) if self.named_holders else scheme

    def name(self, *parties: int) -> str:
        """Name the parties in one text, for a message."""
        return ", ".join(self.named(parties))

    def named(self, parties: Iterable[int]) -> list[str]:
        return [self.names[p] if p < self.sites else "the coordinator" for p in sorted(parties)]


def _number_holders(
    names: Sequence[str], holders: Collection[str], without_data: Sequence[str], protocol: str
) -> frozenset[int]:
    """Return the numbers of the named holders, or refuse the list."""
    if idle := [name for name in without_data if name not in holders]:
        raise InputError(f"a site without data must be among the `holders`: {', '.join(idle)}")
    if not holders:
        return frozenset()
    if unknown := [name for name in holders if name not in names]:
        raise InputError(f"these holders are not among the sites: {', '.join(map(repr, unknown))}")
    if len(set(holders)) < len(holders):
        raise InputError("a holder is named twice")
    if protocol != "shamir":
        raise InputError(f"holders go with the protocol shamir only, and not with {protocol}")
    if not 3 <= len(holders) <= MAX_HOLDERS:
        raise InputError(f"a federation names 3 to {MAX_HOLDERS} holders, not {len(holders)}")
    return frozenset(map(names.index, holders))


def _thresholds(
    protocol: str, sites: int, colluders: int | None, dropouts: int | None, what: str
) -> tuple[int, int]:
    """Return the colluders and dropouts among this many holders, which the user knows as `what`."""
    default_colluders, default_dropouts = PROTOCOLS[protocol].thresholds(sites)
    t = default_colluders if colluders is None else colluders
    d = default_dropouts if dropouts is None else dropouts
    if d and not PROTOCOLS[protocol].survives_dropouts:
        raise InputError(f"{protocol} needs the share of every site, so dropouts must be 0")
    if t < 1 or d < 0 or sites - d <= t + d or sites - d < t + 2:
        raise InputError(
            f"with {sites} {what}, colluders = {t} and dropouts = {d} are not allowed. The rules"
            f" are colluders >= 1, dropouts >= 0, {what} > colluders + 2 * dropouts, and"
            f" {what} >= colluders + dropouts + 2"
        )
    return t, d


def _check_liars(
    liars: int, protocol: str, sites: int, colluders: int, dropouts: int, what: str
) -> None:
    """Refuse a number of liars whose false shares the honest holders could not detect."""
    if liars and protocol != "shamir":
        raise InputError(f"liars go with the protocol shamir only, and not with {protocol}")
    most = min(colluders, sites - dropouts - colluders - 1)
    if not 0 <= liars <= most:
        raise InputError(
            f"with {sites} {what}, colluders = {colluders} and dropouts = {dropouts}, liars must be"
            f" from 0 to {most}, and not {liars}. The rules are liars <= colluders, and"
            f" {what} > colluders + dropouts + liars"
        )


def _dealers_bounds(
    dealers: int, holding: int, corrupt: int | None, least: int | None
) -> tuple[int, int]:
    """Return how many dealers may be corrupt, and the fewest members of an average.

    `holding` is how many of the colluding holders could have data, and so be corrupt dealers too.
    """
    if corrupt is None:
        corrupt = min(max(1, (dealers - 1) // 3, holding), dealers - 2)
    if least is None:
        least = min(max(-(-4 * dealers // 5), corrupt + 2), dealers)
    if corrupt < 1 or not corrupt + 2 <= least <= dealers:
        raise InputError(
            f"with {dealers} sites that have data, corrupt_dealers = {corrupt} and least = {least}"
            " are not allowed. The rules are corrupt_dealers >= 1, and"
            " corrupt_dealers + 2 <= least <= sites"
        )
    return corrupt, least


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
