"""Writes the folders of a federation on this machine, with loopback addresses."""

import secrets
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mpcfed.errors import LocalError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.files import write_files
from mpcfed.federation.folder import FEDERATION_FILE, KEY_FILE
from mpcfed.federation.setup import federation_text, party_files

PLAIN = "plain"
# Below the ports that systems give to outgoing connections, which could take ours meanwhile.
_PORTS = range(10_000, 32_000)


def write_folders(
    root: Path,
    sites: Mapping[str, Mapping[str, Any]],
    settings: Mapping[str, Any],
    comments: Mapping[str, str] = {},
    *,
    relayed: bool = False,
    without_data: Sequence[str] = (),
    site_files: Mapping[str, Mapping[str, bytes]] = {},
    durable: bool = False,
) -> dict[str, Path]:
    """Write root/coordinator and root/sites/NAME, from each site's settings and the common ones.

    Relayed sites have no address, so they can reach each other only through the coordinator.
    Neither have the sites that only deal. The holders `without_data` come on top of `sites`.
    `site_files` has further files for each site's folder. All files appear together or not at all.
    """
    if settings.get("protocol") == PLAIN:  # no file names it: the worker is told directly
        settings = {**settings, "protocol": "additive"}
    folders = {name: root / "sites" / name for name in (*sites, *without_data)}
    listening = {COORDINATOR, *(settings.get("holders") or (() if relayed else sites))}
    folders[COORDINATOR] = root / COORDINATOR
    cards, host = [], _loopback_host()
    files: dict[Path, bytes] = {}
    for (name, path), port in zip(folders.items(), free_ports(host, _PORTS), strict=False):
        address = f"{host}:{port}" if name in listening else None
        own_settings = {"name": name, "listen": address, **sites.get(name, {})}
        card, own_files = party_files(
            path, own_settings, address, has_data=name not in without_data
        )
        cards.append(card)
        files |= own_files | {path / file: data for file, data in site_files.get(name, {}).items()}
    agreement = federation_text(cards, settings, comments).encode()
    files |= {path / FEDERATION_FILE: agreement for path in folders.values()}
    write_files(files, durable=durable, secret=[path / KEY_FILE for path in folders.values()])
    return folders


def _loopback_host() -> str:
    """Pick an address at random, so that federations set up at once do not share their ports."""
    if sys.platform != "linux":
        return "127.0.0.1"
    return ".".join(["127", *(str(1 + secrets.randbelow(254)) for _ in range(3))])


def free_ports(host: str, ports: range) -> Iterator[int]:
    """Yield the ports that can be bound at present, starting from one chosen at random."""
    first = secrets.randbelow(len(ports))
    for port in (*ports[first:], *ports[:first]):
        with socket.socket() as probe:
            try:
                probe.bind((host, port))
            except OSError:
                continue
        yield port
    raise LocalError("there are too few free ports")
