"""Who the parties are, and where they can be reached."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from mpcfed.errors import InputError

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+(?:%[\w.-]+)?)\]|(\*|\w[\w.-]*)):(\d{1,5})", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        found = _ADDRESS.fullmatch(text.strip().removeprefix("tcp://"))
        if not found or not 0 < int(found[3]) < 65536:
            raise InputError(
                f"{text!r} is not an address: write host:port, as in fl.example.org:7400,"
                " 192.0.2.7:7400 or [2001:db8::7]:7400"
            )
        return cls(found[1] or found[2], int(found[3]))

    @property
    def ip_versions(self) -> tuple[int, ...]:
        if ":" in self.host:
            return (6,)
        return (4,) if self.host.replace(".", "").isdigit() else (4, 6)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Member:
    """A roster lists the sites, then the coordinator."""

    name: str
    key: bytes
    address: Address | None  # None if it can only dial out
    only_deals: bool = False  # it is no holder, so it dials the holders and the coordinator alone
