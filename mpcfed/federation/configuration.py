"""The two settings files: every party has the same federation.toml, and its own site.toml."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from mpcfed.errors import InputError
from mpcfed.federation.files import Settings
from mpcfed.network.keys import KEY_PATTERN
from mpcfed.network.roster import Address, Member
from mpcfed.protocol.messages import pack_terms
from mpcfed.protocol.parameters import MAX_WEIGHT, MIN_WEIGHT, Deadlines, Parameters

COORDINATOR = "coordinator"
DEFAULT_DELTA = 1e-5
MAX_WEIGHT_RATIO = 10_000
SMALLEST_CELL, LARGEST_SMALLEST_CELL = 5, 100  # people behind a figure: the default, and the limit
NO_PRIVACY_WITH_LIARS = (
    "liars cannot go with differential privacy: no proof shows that a site has added its noise"
)


def check_name(name: str) -> str:
    """Return a name in its normal form, if it is safe in file names and in other sites' logs."""
    name = unicodedata.normalize("NFC", name)
    if not re.fullmatch(r"\w([\w .-]{0,62}\w)?", name):
        raise ValueError("a name has up to 64 letters and digits, with spaces, . or - between")
    return name


def require_even_weights(weights: Sequence[float]) -> None:
    """Refuse weights so unequal that a checked average would round the lightest site away."""
    if not 0 < max(weights) <= min(weights) * MAX_WEIGHT_RATIO:
        raise InputError(
            f"with liars, every weight must be above 0, and the greatest at most"
            f" {MAX_WEIGHT_RATIO:,} times the least"
        )


def _check_key(key: str) -> str:
    if not re.fullmatch(KEY_PATTERN, key):
        raise ValueError("a key has 64 hexadecimal digits: copy it whole from the card")
    return key.lower()


def _check_listen(text: str) -> str:
    return str(Address.parse(text))


def _check_address(text: str) -> str:
    if Address.parse(text).host in ("*", "0.0.0.0", "::"):  # noqa: S104 - they are refused
        raise ValueError("the address is the one that others dial; `listen` is in site.toml")
    return _check_listen(text)


def _check_path(text: str) -> str:
    if min(text, default=" ") < " ":  # as from "C:\new", in which TOML reads a line break
        raise ValueError("write a path with backslashes in single quotes")
    return text


Name = Annotated[str, AfterValidator(check_name)]
Weight = Annotated[float, Field(ge=MIN_WEIGHT, le=MAX_WEIGHT)]


class Card(Settings):
    """What a party tells the others about itself: its name, its public key and its address."""

    name: Name
    key: Annotated[str, AfterValidator(_check_key)]
    address: Annotated[str, AfterValidator(_check_address)] | None = None
    has_data: bool = Field(default=True, exclude_if=bool)  # a site without data must be a holder

    @property
    def member(self) -> Member:
        address = Address.parse(self.address) if self.address else None
        return Member(self.name, bytes.fromhex(self.key), address)


class CoordinatorCard(Card):
    """The coordinator's card. It must have an address, since every site dials it."""

    name: Literal["coordinator"] = "coordinator"
    address: Annotated[str, AfterValidator(_check_address)]


class DeadlineSettings(Settings):
    """The [deadlines] table of federation.toml, in seconds."""

    silence: float = Field(default=Deadlines.silence, ge=0.1)  # with less, all would be away
    slow: PositiveFloat = Deadlines.slow
    linger: PositiveFloat = Deadlines.linger
    give_up: PositiveFloat = Deadlines.give_up


def _in_order(cards: list[Card]) -> list[Card]:
    """Put the sites in the order of their numbers: by name, with those that have data first."""
    return sorted(cards, key=lambda card: (not card.has_data, card.name))


class Agreement(Settings):
    """The content of federation.toml. The layers that use the plan and the schema check them."""

    format: Literal[1] = 1
    run: Name = "run-1"
    protocol: str = "shamir"
    colluders: int | None = None
    dropouts: int | None = None
    holders: list[Name] | None = None  # by default, every site is one
    corrupt_dealers: int | None = None
    least: int | None = None
    liars: int = Field(0, exclude_if=not_)
    smallest_cell: int = Field(SMALLEST_CELL, ge=1, le=LARGEST_SMALLEST_CELL)
    deadlines: DeadlineSettings = DeadlineSettings()
    weights: dict[Name, Weight] | None = None  # with liars; by default all sites count alike
    coordinator: CoordinatorCard
    sites: Annotated[list[Card], AfterValidator(_in_order)]
    plan: dict[str, Any] = {}
    table_schema: dict[str, Any] | None = Field(None, alias="schema")

    @model_validator(mode="after")
    def _check(self) -> Self:
        for what in "name", "key", "address":
            owners: dict[str, str] = {}
            for card in self.cards:
                text = (getattr(card, what) or "").casefold()
                if text and text in owners:
                    raise ValueError(f"{owners[text]} and {card.name} have the same {what}")
                owners[text] = card.name
        if self.protocol == "plain":
            raise ValueError("`plain` shows each update to the others, so a real peer refuses it")
        if self.holders == []:
            raise ValueError("`holders` names nobody: leave it out to make every site a holder")
        holders = self.parameters.holders  # which refuses unsafe thresholds
        unreachable = [self.sites[h].name for h in sorted(holders) if not self.sites[h].address]
        if unreachable and len(holders) < len(self.sites):
            listed = ", ".join(unreachable)
            raise ValueError(f"other sites dial the holders, so these need an address: {listed}")
        self._check_liars()
        return self

    def _check_liars(self) -> None:
        parameters = self.parameters
        if self.weights is not None and not self.liars:
            raise ValueError("[weights] goes with liars. Without, `weight` is in each site.toml")
        if self.weights is not None and set(self.weights) != set(parameters.dealer_names):
            listed = ", ".join(parameters.dealer_names)
            raise ValueError(f"[weights] needs a figure for each of {listed}, and for no other")
        require_even_weights(self.agreed_weights or [1])
        if self.liars and "privacy" in self.plan:
            raise ValueError(NO_PRIVACY_WITH_LIARS)
        if parameters.least <= 2 * self.liars:
            raise ValueError(
                f"with liars = {self.liars}, a round needs at least {2 * self.liars + 1} sites, so"
                f" that most of them are honest, but `least` is {parameters.least}"
            )

    @property
    def agreed_weights(self) -> list[float] | None:
        """Each site's part in averages, if there may be liars. Otherwise each names its own."""
        if not self.liars:
            return None
        return [(self.weights or {}).get(card.name, 1) for card in self.sites if card.has_data]

    @property
    def cards(self) -> list[Card]:
        return [*self.sites, self.coordinator]

    @property
    def parameters(self) -> Parameters:
        return Parameters.choose(
            [card.name for card in self.sites if card.has_data],
            self.protocol,
            self.colluders,
            self.dropouts,
            Deadlines(**dict(self.deadlines)),
            holders=self.holders or (),
            without_data=[card.name for card in self.sites if not card.has_data],
            corrupt_dealers=self.corrupt_dealers,
            least=self.least,
            liars=self.liars,
        )

    @property
    def roster(self) -> list[Member]:
        """All parties, as the links know them."""
        holders = self.parameters.holders
        sites = [replace(c.member, only_deals=i not in holders) for i, c in enumerate(self.sites)]
        return [*sites, self.coordinator.member]

    @property
    def terms(self) -> dict[str, str]:
        """What the sites must agree on. Addresses are left out, as they can differ by network."""
        parameters = self.parameters
        # It is no term while it has its default, so that runs from before it existed go on.
        is_usual = self.smallest_cell == SMALLEST_CELL
        return {
            **({} if is_usual else {"smallest_cell": str(self.smallest_cell)}),
            **self._terms_of_liars,
            "run": self.run,
            "protocol": self.protocol,
            "colluders": str(parameters.colluders),
            "dropouts": str(parameters.dropouts),
            "deadlines.silence": f"{self.deadlines.silence:g}",
        } | self._terms_of_roster(parameters)

    @property
    def _terms_of_liars(self) -> dict[str, str]:
        if (weights := self.agreed_weights) is None:
            return {}
        digest = hashlib.sha256(json.dumps(list(map(float, weights))).encode()).hexdigest()
        return {"liars": str(self.liars), "weights": digest}

    def _terms_of_roster(self, parameters: Parameters) -> dict[str, str]:
        keys = [(f"key of {card.name}", card.key) for card in self.cards]
        if not parameters.named_holders:
            return dict(keys)
        # One digest stands for most keys, so that a greeting does not grow with the roster.
        linked = [keys[party] for party in (*parameters.holders, parameters.coordinator)]
        return dict(linked) | {
            "holders": ", ".join(parameters.named(parameters.holders)),
            "sites with data": str(parameters.dealers),
            "names and keys of the sites": hashlib.sha256(json.dumps(keys).encode()).hexdigest(),
            "corrupt_dealers": str(parameters.corrupt_dealers),
            "least": str(parameters.least),
        }


class ApprovalPolicy(Settings):
    """The [policy] table of site.toml: which jobs a served site approves without its operator."""

    approve: list[str] = []  # kinds of job
    proposers: list[Name] | None = None  # by default, any site
    columns: list[str] | None = None  # by default, any column
    most_epsilon: PositiveFloat | None = None  # for one job; if it is set, none may be exact
    others_may_go_on: bool = False  # with exact answers, while this site declines or is away
    trusts_other_sites: bool = False  # not to invent rows, nor to read people from pairs of answers

    def notices(self) -> list[str]:
        """Say which of the listed kinds of job wait for the operator all the same."""
        waiting = [kind for kind in self.approve if kind in ("regress", "compare", "survival")]
        if self.trusts_other_sites or not waiting:
            return []
        return [
            f"The policy lists {', '.join(waiting)}, but such jobs still wait for the operator: a"
            " site can read a person from them by inventing rows, or by comparing two answers. If"
            " you trust the other sites not to, add `trusts_other_sites = true` under [policy]."
        ]

    def allows(self, kind: str, proposer: str, columns: list[str], epsilon: float | None) -> bool:
        return (
            kind in self.approve
            and (self.proposers is None or proposer in self.proposers)
            and (self.columns is None or (bool(columns) and set(columns) <= set(self.columns)))
            and (
                self.most_epsilon is None or (epsilon is not None and epsilon <= self.most_epsilon)
            )
        )


class SiteSettings(Settings):
    """The content of site.toml. Its paths are relative to the folder that holds it."""

    format: Literal[1] = 1
    name: Name
    listen: Annotated[str, AfterValidator(_check_listen)] | None = None
    data: Annotated[str, AfterValidator(_check_path)] | None = None
    weight: PositiveFloat | None = None
    factory: str | None = None
    device: str = "cpu"
    epsilon_cap: PositiveFloat | None = None
    # It applies to the cap, and to what `status` shows as spent.
    delta: float = Field(DEFAULT_DELTA, gt=0, le=0.01)
    exact_sums_with: list[Name] = []
    table: dict[str, Any] = {}
    policy: ApprovalPolicy = ApprovalPolicy()

    def data_path(self, folder: Path) -> Path | None:
        return folder / Path(self.data).expanduser() if self.data else None


def as_terms(name: str, value: Any) -> dict[str, str]:
    """Return one term for each setting, so that a difference can be named."""
    if isinstance(value, dict):
        parts = (as_terms(f"{name}.{key}", item) for key, item in value.items())
        return {term: text for part in parts for term, text in part.items()}
    if isinstance(value, list):
        return as_terms(name, dict(enumerate(value, 1)))
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        value = int(value)  # 1 and 1.0 are the same setting
    return {name: value if isinstance(value, str) else json.dumps(value)}


def fingerprint(terms: Mapping[str, str]) -> str:
    """Return a digest of the terms, to be read out by telephone.

    It has 160 bits. The organiser writes every copy, so any two sets of terms with the same digest
    would serve a cheat, and finding such a pair takes about 2**80 tries.
    """
    digits = hashlib.sha256(pack_terms(terms)).hexdigest()
    return " ".join(digits[start : start + 4] for start in range(0, 40, 4))
