"""A party's folder: its settings, its key, and what its runs write."""

from dataclasses import dataclass
from pathlib import Path

from mpcfed.errors import InputError, LocalError, Problems
from mpcfed.federation.configuration import COORDINATOR, Agreement, SiteSettings
from mpcfed.federation.files import read_toml, validate
from mpcfed.federation.lock import is_served
from mpcfed.federation.resources import files_for_party, require_open_files
from mpcfed.network.keys import SecretKey
from mpcfed.network.links import Links
from mpcfed.network.roster import Address

SITE_FILE, FEDERATION_FILE, KEY_FILE = "site.toml", "federation.toml", "secret.key"
STATE_FILE, STATUS_FILE, JOURNAL_FILE = "state.sqlite", "status.json", "journal.jsonl"
HISTORY_FOLDER, START_FILE = "history", "start.safetensors"


@dataclass(frozen=True)
class Folder:
    """A party's folder, whose settings, agreement and key have been checked against each other."""

    path: Path
    settings: SiteSettings
    agreement: Agreement
    key: SecretKey
    index: int

    @classmethod
    def load(cls, path: Path) -> Folder:
        """Read a folder, and report the problems of all its files at once."""
        require_folder(path)
        problems = Problems()
        with problems:
            settings = read_settings(path)
        with problems:
            agreement = read_agreement(path / FEDERATION_FILE)
        with problems:
            key = SecretKey.load(path / KEY_FILE)
        problems.raise_all()
        names = [card.name for card in agreement.cards]
        if settings.name not in names:
            raise InputError(
                f"{path / SITE_FILE} names this party {settings.name}, but {FEDERATION_FILE} lists"
                f" only {', '.join(names)}"
            )
        index = names.index(settings.name)
        if agreement.cards[index].member.key != key.public:
            raise InputError(
                f"{FEDERATION_FILE} lists another key for {settings.name} than {path / KEY_FILE}:"
                " send the organiser this folder's card, and get a new copy"
            )
        folder = cls(path, settings, agreement, key, index)
        folder.require_agreed_weight(settings.weight, f"`weight` in {path / SITE_FILE}")
        return folder

    def require_agreed_weight(self, weight: float | None, source: str) -> None:
        """Refuse a weight of the site's own choice, where a liar could choose one too."""
        agreed = self.agreement.agreed_weights
        if agreed and self.has_data and weight not in (None, agreed[self.index]):
            raise InputError(
                f"with liars, the weights are those under [weights] in {FEDERATION_FILE}, or else"
                f" all 1. This site's is {agreed[self.index]:g}, so leave out {source}"
            )

    @property
    def is_coordinator(self) -> bool:
        return self.settings.name == COORDINATOR

    @property
    def has_data(self) -> bool:
        """Whether this is a site that deals. The other sites are holders, and read no table."""
        return not self.is_coordinator and self.agreement.sites[self.index].has_data

    @property
    def start_model(self) -> Path:
        """Where the model lies that the plan's `start_from` names."""
        return self.path / START_FILE

    def require_unserved(self) -> None:
        if is_served(self.path):
            raise LocalError(
                f"{self.path} is in use by `mpcfed serve`: propose a job there, or stop it first"
            )

    def require_role(self, *, coordinator: bool) -> None:
        if self.is_coordinator != coordinator:
            owner, command = ("a site", "peer") if coordinator else ("the coordinator", COORDINATOR)
            raise InputError(f"{self.path} belongs to {owner}: run `mpcfed {command}` on it")

    def require_files_for_links(self) -> None:
        require_open_files(files_for_party(self.agreement.parameters, self.index))

    def open_links(self) -> Links:
        self.require_files_for_links()
        roster = self.agreement.roster
        advertised = roster[self.index].address
        listen = Address("*", advertised.port) if advertised else None
        if self.settings.listen:
            listen = Address.parse(self.settings.listen)
        return Links(roster, self.index, self.key, listen, self.agreement.deadlines.silence)


def require_folder(path: Path) -> None:
    """Refuse a path that is not a party's folder, and name nearby folders that may be meant."""
    if any((path / name).exists() for name in (SITE_FILE, KEY_FILE)):
        return
    near = [
        str(file.parent)
        for pattern in (SITE_FILE, f"*/{SITE_FILE}")
        for place in (path, Path())
        for file in place.glob(pattern)
    ]
    hint = "`mpcfed keygen` makes one"
    if near:
        hint = "did you mean " + " or ".join(f"`{found}`" for found in sorted(set(near))[:8]) + "?"
    raise InputError(f"{path.absolute()} is not a party's folder; {hint}")


def read_settings(folder: Path) -> SiteSettings:
    return validate(SiteSettings, read_toml(folder / SITE_FILE), str(folder / SITE_FILE))


def read_agreement(path: Path) -> Agreement:
    if not path.exists():
        raise InputError(f"{path} is missing: put the organiser's copy there")
    return validate(Agreement, read_toml(path), str(path))
