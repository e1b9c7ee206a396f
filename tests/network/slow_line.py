"""A slow line for one site: a TCP proxy on loopback that all of the site's links go through."""

import socket
import threading
import time
from contextlib import ExitStack, suppress

from mpcfed.federation.folder import FEDERATION_FILE, Folder
from mpcfed.network.roster import Address
from mpcfed.simulation.loopback import write_folders
from tests.helpers import edit


class Direction:
    """Lets `rate` bytes a second through, which all connections share. None is no limit."""

    def __init__(self, rate):
        self.rate, self.carried = rate, 0
        self._free_time, self._lock = 0, threading.Lock()

    def carry(self, source, target):
        with suppress(OSError):
            while data := source.recv(1460 if self.rate else 1 << 16):
                self.carry_bytes(len(data))
                target.sendall(data)
        hang_up(source, target)

    def carry_bytes(self, count):
        with self._lock:
            self.carried += count
            seconds = count / self.rate if self.rate else 0
            due = self._free_time = max(self._free_time, time.monotonic()) + seconds
        time.sleep(max(0, due - time.monotonic()))


class SlowLine(ExitStack):
    def __init__(self, up, down):
        super().__init__()
        self.up, self.down, self._connections = Direction(up), Direction(down), []
        self.callback(self.break_connections)

    def leading_to(self, address):
        """An address that leads through this line to the given one."""
        entrance = socket.create_server(("127.0.0.1", 0))
        self.callback(hang_up, entrance)
        threading.Thread(target=self._accept, args=(entrance, address), daemon=True).start()
        return Address(*entrance.getsockname())

    def break_connections(self):
        hang_up(*self._connections)

    def federation(self, root, sites, deadlines, *, relayed=False):
        """The sites' folders, then the coordinator's. Site 0 dials out through this line."""
        names = {f"s{index}": {} for index in range(sites)}
        folders = [*write_folders(root, names, {"deadlines": deadlines}, relayed=relayed).values()]
        own, *others = (card.member.address for card in Folder.load(folders[0]).agreement.cards)
        for address in filter(None, others):
            edit(folders[0] / FEDERATION_FILE, f'"{address}"', f'"{self.leading_to(address)}"')
        for folder in folders if own else []:
            edit(folder / FEDERATION_FILE, f'address = "{own}"', "")
        return folders

    def _accept(self, entrance, address):
        with suppress(OSError):
            while near := entrance.accept()[0]:
                try:
                    far = socket.create_connection(tuple(address))
                except OSError:
                    near.close()
                    continue
                for connection in near, far:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._connections.append(connection)
                for direction, ends in (self.up, (near, far)), (self.down, (far, near)):
                    threading.Thread(target=direction.carry, args=ends, daemon=True).start()


def hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
