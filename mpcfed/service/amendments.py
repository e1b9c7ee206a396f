"""Changes to the federation itself: a site joins or leaves, a new key, or a changed schema."""

import json
from abc import ABC, abstractmethod
from operator import not_
from pathlib import Path
from typing import Any, Literal

import tomlkit
from pydantic import Field, PositiveInt

from mpcfed.errors import InputError
from mpcfed.federation.configuration import COORDINATOR, Agreement, Card, Name, Weight
from mpcfed.federation.files import Settings, as_text, replace_file, validate, write_files
from mpcfed.federation.folder import FEDERATION_FILE, KEY_FILE, read_agreement, read_settings
from mpcfed.federation.lock import is_served
from mpcfed.federation.setup import card_path, to_toml
from mpcfed.network.keys import SecretKey
from mpcfed.service.documents import federation_id
from mpcfed.service.records import Summary
from mpcfed.tables.names import printable
from mpcfed.tables.schema import Schema, agreed_schema

_NEW_THRESHOLDS = "To change those too, propose a JOB.toml that gives `colluders` or `dropouts`"
_BY_TELEPHONE = "Its key is {}. Have that read out by telephone before you approve."


class Amendment(Settings, ABC):
    """An edit of federation.toml, which keeps every setting that it does not name."""

    kind: str
    colluders: int | None = None
    dropouts: int | None = None
    corrupt_dealers: int | None = None
    least: int | None = None
    liars: int | None = Field(default=None, exclude_if=lambda liars: liars is None)
    weights: dict[Name, Weight] | None = Field(default=None, exclude_if=not_)  # those that change

    @abstractmethod
    def edit(self, content: Any) -> None:
        """Change the file's content, which is a dict or a TOML document."""

    @abstractmethod
    def describe(self, agreement: Agreement) -> Summary:
        """Say what the edit itself does."""

    def summary(self, agreement: Agreement) -> Summary:
        """Return what an operator approves, or raise InputError if the change cannot be made."""
        summary = self.describe(agreement)
        content = agreement.model_dump(by_alias=True, exclude_none=True)  # a copy
        changed = self._apply(content, agreement)
        if federation_id(changed) == federation_id(agreement):
            raise InputError(f"{FEDERATION_FILE} already says that")
        before, after = agreement.parameters, changed.parameters
        summary.sentences += [
            f"There are then {after.sites} sites, with colluders = {after.colluders} and dropouts ="
            f" {after.dropouts} (now {before.colluders} and {before.dropouts}).",
            "Every other setting stays. Jobs that are still open then must be proposed again.",
        ]
        if agreement.holders:
            bounds = f"corrupt_dealers = {after.corrupt_dealers} and least = {after.least}"
            summary.sentences.insert(-1, f"The sites with data then have {bounds}.")
        if agreement.liars or changed.liars:
            listed = ", ".join(f"{n} {weight:g}" for n, weight in (changed.weights or {}).items())
            said = f"It then has liars = {changed.liars} (now {agreement.liars})."
            if changed.liars:
                said += f" The weights are then {listed or 'all alike'}. No site.toml may differ."
            summary.sentences.insert(-1, said)
        summary.is_change = True
        return summary

    def write(self, path: Path) -> None:
        """Make the change in a party's file, and keep its comments."""
        agreement = read_agreement(path)
        content = tomlkit.parse(as_text(path.read_bytes()) or "")
        self._apply(content, agreement)
        replace_file(path, tomlkit.dumps(content).encode())

    def _apply(self, content: Any, agreement: Agreement) -> Agreement:
        self.edit(content)
        # Left to their defaults, the thresholds would follow the roster.
        for name in (
            "colluders",
            "dropouts",
            *["corrupt_dealers", "least"] * bool(agreement.holders),
        ):
            given = getattr(self, name)
            content[name] = getattr(agreement.parameters, name) if given is None else given
        if self.liars is not None:
            content["liars"] = self.liars
        if self.liars == 0:
            content.pop("weights", None)
        if self.weights:
            content["weights"] = {**content.get("weights", {}), **self.weights}
        plain = content.unwrap() if isinstance(content, tomlkit.TOMLDocument) else content
        try:
            return validate(Agreement, plain, "after the change")
        except InputError as error:
            if "[weights] needs" in str(error):
                raise InputError(f"{error}\nPropose a JOB.toml that gives `weights`") from None
            if "dropouts" not in str(error) and "colluders" not in str(error):
                raise
            raise InputError(f"{error}\n{_NEW_THRESHOLDS}") from None


class Joining(Amendment):
    kind: Literal["join"] = "join"
    card: Card
    rows: PositiveInt | None = None  # its public number of rows, if the file has a private plan

    def edit(self, content: Any) -> None:
        content["sites"].append(self.card.model_dump(exclude_defaults=True))
        if (rows := _declared_rows(content)) is not None:
            if self.rows is None:
                raise InputError("the plan is private, so give `rows` for the site that joins")
            rows[self.card.name] = self.rows

    def describe(self, agreement: Agreement) -> Summary:
        place = f", at {self.card.address}" if self.card.address else ""
        return Summary(
            sentences=[
                f"The site {self.card.name} joins the federation{place}.",
                _BY_TELEPHONE.format(spoken_key(self.card.key)),
                "Exact answers from before and after can show its totals, which its own operator"
                " is asked to accept at its first exact job.",
            ]
        )


class Leaving(Amendment):
    kind: Literal["leave"] = "leave"
    site: Name

    def edit(self, content: Any) -> None:
        del content["sites"][_place(content, self.site)]
        (_declared_rows(content) or {}).pop(self.site, None)
        content.get("weights", {}).pop(self.site, None)
        if self.site in content.get("holders", []):
            content["holders"].remove(self.site)

    def describe(self, agreement: Agreement) -> Summary:
        return Summary(
            sentences=[
                f"The site {self.site} leaves the federation.",
                f"Exact answers from before and after can show its totals. If {self.site} approves,"
                " it accepts that. If not, it leaves all the same, and exact jobs wait until each"
                " site lists the rest under `exact_sums_with` in its site.toml.",
            ],
            leaver=self.site,
        )


class NewKey(Amendment):
    kind: Literal["key"] = "key"
    card: Card  # only its name and key are used

    def edit(self, content: Any) -> None:
        name = self.card.name
        entry = content[name] if name == COORDINATOR else content["sites"][_place(content, name)]
        entry["key"] = self.card.key

    def describe(self, agreement: Agreement) -> Summary:
        return Summary(
            sentences=[
                f"{self.card.name} gets a new key, and whoever holds that takes its place.",
                _BY_TELEPHONE.format(spoken_key(self.card.key)),
            ],
            excused=self.card.name,
        )


class NewSchema(Amendment):
    kind: Literal["schema"] = "schema"
    table_schema: Schema = Field(alias="schema")

    def edit(self, content: Any) -> None:
        content["schema"] = self.table_schema.model_dump(mode="json", exclude_defaults=True)

    def describe(self, agreement: Agreement) -> Summary:
        before = _schema_facts(agreed_schema(agreement)) if agreement.table_schema else set()
        after = _schema_facts(self.table_schema)
        sentences = ["The schema changes."]
        for verb, facts in ("adds", after - before), ("drops", before - after):
            sentences += [f"It {verb} {printable(fact)}." for fact in sorted(facts)]
        return Summary(sentences=sentences)


class NewThresholds(Amendment):
    kind: Literal["thresholds"] = "thresholds"

    def edit(self, content: Any) -> None:
        """It changes only the settings that every amendment may name."""

    def describe(self, agreement: Agreement) -> Summary:
        return Summary(sentences=["The thresholds or the weights change."])


def renew_key(folder: Path) -> tuple[Path, Card]:
    """Give a party a new key in its own files, and return its new card and where that is."""
    if is_served(folder):
        raise InputError(f"stop `mpcfed serve` on {folder} first")
    name, key = read_settings(folder).name, SecretKey()
    cards = {card.name: card for card in read_agreement(folder / FEDERATION_FILE).cards}
    if name not in cards:
        raise InputError(f"{folder / FEDERATION_FILE} does not list {name}")
    card = Card.model_validate(cards[name].model_dump() | {"key": key.public.hex()})
    text = to_toml(card.model_dump(exclude_defaults=True), ["Public: send it to another site."])
    files = {folder / KEY_FILE: key.file_content(), card_path(folder, name): text.encode()}
    write_files(files, replace=True, secret=[folder / KEY_FILE])
    NewKey(card=card).write(folder / FEDERATION_FILE)
    return card_path(folder, name), card


def spoken_key(key: str) -> str:
    return " ".join(key[start : start + 4] for start in range(0, len(key), 4))


def _place(content: Any, site: str) -> int:
    names = [Card.model_validate(dict(card)).name for card in content["sites"]]
    if site not in names:
        raise InputError(f"there is no site {site}; the sites are {', '.join(names)}")
    return names.index(site)


def _declared_rows(content: Any) -> Any:
    return content.get("plan", {}).get("privacy", {}).get("rows")


def _schema_facts(schema: Schema) -> set[str]:
    """Return a phrase for everything that the schema says, so that two can be compared."""
    facts = set()
    for part, value in schema.model_dump(mode="json", exclude_defaults=True).items():
        if part == "categories":
            facts |= {f"the value {v} of {name}" for name, values in value.items() for v in values}
        elif isinstance(value, list):
            facts |= {f"{name} under `{part}`" for name in value}
        elif isinstance(value, dict) and part != "label":
            facts |= {f"`{part}` {json.dumps(each)} for {name}" for name, each in value.items()}
        else:
            facts.add(f"`{part}` = {json.dumps(value, ensure_ascii=False)}")
    return facts
