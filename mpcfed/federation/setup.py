"""Writes the files that a federation starts from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from mpcfed.errors import InputError
from mpcfed.federation.configuration import COORDINATOR, Agreement, Card, SiteSettings
from mpcfed.federation.files import read_toml, validate, write_files
from mpcfed.federation.folder import KEY_FILE, SITE_FILE
from mpcfed.network.keys import SecretKey

_COMMENTS = {
    "run": "a new name starts a new run in the same folders",
    "protocol": "shamir goes on without `dropouts` sites; additive waits for all",
    "colluders": "this many sites, with the coordinator, learn nothing but the sums",
    "dropouts": "this many sites may be late or away in a round",
    "holders": "they keep the shares, and colluders and dropouts count among them alone",
    "corrupt_dealers": "this many sites with data may be among those who pool what they know",
    "least": "a round of training has the updates of at least this many sites",
    "liars": "this many sites may lie: each update is proved to be within a bound",
    "silence": "seconds until a silent party counts as away",
    "slow": "seconds until a round goes on without a site that is still training",
    "linger": "seconds that a finished peer waits to hand the model to those who lack it",
    "give_up": "seconds without progress until the run fails",
    "listen": "where this machine accepts connections; * is every interface",
    "data": "this site's table; it never leaves the site",
}
_FEDERATION_HEADING = (
    "Every party keeps a copy of this file, and obeys only its own.",
    "`mpcfed check` explains it, and prints a fingerprint to compare with the others.",
)


def make_folder(
    path: Path, settings: Mapping[str, Any], address: str | None, *, has_data: bool = True
) -> Card:
    """Write a party's folder with a new key, and return its public card."""
    card, files = party_files(path, settings, address, has_data=has_data)
    write_files(files, secret=[path / KEY_FILE])
    return card


def party_files(
    path: Path, settings: Mapping[str, Any], address: str | None, *, has_data: bool = True
) -> tuple[Card, dict[Path, bytes]]:
    """Make a new key, and return the party's card and the files that its folder is to hold."""
    key = SecretKey()
    site = validate(SiteSettings, settings, "")
    public = {"name": site.name, "key": key.public.hex(), "address": address, "has_data": has_data}
    card = validate(Card, public, "")
    if not has_data and (site.data or not address or card.name == COORDINATOR):
        raise InputError(
            "a site without data is a holder: it needs an --address, and has no --data"
        )
    if card.name.casefold() == COORDINATOR and not (address and card.name == COORDINATOR):
        raise InputError("the coordinator is named `coordinator`, and needs an --address")
    for name in KEY_FILE, SITE_FILE:
        if (path / name).exists():
            raise InputError(
                f"{path / name} exists, and is never overwritten. To name another table, edit"
                f" {SITE_FILE}; for another address, edit the card; for a new key, use a new folder"
            )
    content = {"format": site.format} | site.model_dump(exclude_defaults=True)
    heading = [f"Public: send it to the organiser. {KEY_FILE} stays where it is."]
    return card, {
        path / KEY_FILE: key.file_content(),
        path / SITE_FILE: to_toml(content, ["This party's own settings."]).encode(),
        card_path(path, card.name): to_toml(card.model_dump(exclude_none=True), heading).encode(),
    }


def data_setting(data: Path, folder: Path) -> str:
    """Return a table's path for site.toml. It is relative if the table is inside the folder."""
    if not data.exists():
        raise InputError(f"{data} does not exist; without --data, you can name it in {SITE_FILE}")
    inside = data.resolve().is_relative_to(folder.resolve())
    return str(data.resolve().relative_to(folder.resolve()) if inside else data.absolute())


def card_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.card"


def read_card(path: Path) -> Card:
    if path.name == KEY_FILE:
        raise InputError(f"{path} is secret and stays at its site: the card is the .card file")
    if path.is_dir():
        raise InputError(f"{path} is a folder: name the .card file in it")
    return validate(Card, read_toml(path), str(path))


def federation_text(
    cards: Sequence[Card], settings: Mapping[str, Any], comments: Mapping[str, str] = {}
) -> str:
    """Return the text of federation.toml, with the default thresholds and deadlines written out."""
    coordinators = [card for card in cards if card.name == COORDINATOR]
    if len(coordinators) != 1:
        raise InputError(
            f"a federation needs one coordinator's card, not {len(coordinators)}:"
            " `mpcfed keygen coordinator --address HOST:PORT` makes it"
        )
    roster = {
        "coordinator": coordinators[0].model_dump(),
        "sites": [card.model_dump() for card in cards if card.name != COORDINATOR],
    }
    agreement = validate(Agreement, {**settings, **roster}, "")
    names = ["colluders", "dropouts", *(["corrupt_dealers", "least"] if agreement.holders else [])]
    parameters = agreement.parameters
    thresholds = {name: getattr(parameters, name) for name in names}
    content = agreement.model_copy(update=thresholds).model_dump(by_alias=True, exclude_none=True)
    del content["coordinator"]["name"]
    return to_toml(content, _FEDERATION_HEADING, comments)


def to_toml(
    content: Mapping[str, Any], heading: Sequence[str], comments: Mapping[str, str] = {}
) -> str:
    """Return settings as TOML, under a heading and with a comment beside each known key."""
    document: Any = tomlkit.parse(tomlkit.dumps({k: v for k, v in content.items() if v != {}}))
    for table in document, document.get("deadlines", {}), document.get("plan", {}):
        for key in table:
            if comment := _COMMENTS.get(key) or comments.get(key):
                table.item(key).comment(comment)
    return "".join(f"# {line}\n" for line in heading) + "\n" + tomlkit.dumps(document)
