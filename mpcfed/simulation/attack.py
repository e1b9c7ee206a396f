"""The settings of a simulated attack. `attackers.py` carries it out."""

from dataclasses import dataclass

from mpcfed.errors import InputError
from mpcfed.tables.names import quoted

EXCEED, REVERSE, DRIFT, UNDO = ATTACKS = "exceed", "reverse", "drift", "undo"


@dataclass(frozen=True)
class Attack:
    """The last `attackers` of the sites lie in this way in every round of training."""

    kind: str
    attackers: int

    @classmethod
    def choose(cls, kind: str | None, attackers: int | None, liars: int) -> Attack | None:
        """Return the attack that the settings name. By default all the allowed liars lie."""
        if kind is None:
            return None
        if kind not in ATTACKS:
            raise InputError(f"unknown attack {quoted(kind)}: choose {', '.join(ATTACKS)}")
        if attackers is None and not liars:
            raise InputError("an attack needs a number of attackers, or of liars")
        attackers = liars if attackers is None else attackers
        if attackers < 0:
            raise InputError("the number of attackers cannot be negative")
        return cls(kind, attackers) if attackers else None

    def __str__(self) -> str:
        return f"{self.attackers} of the sites made the attack `{self.kind}`"

    def require_fit(self, sites: int, *, is_private: bool) -> None:
        if self.attackers >= sites:
            raise InputError(f"{self.attackers} attackers leave none of the {sites} sites honest")
        if is_private:
            raise InputError("attacks are simulated without differential privacy only")
