"""Forks a process for each party. Each keeps every frame that its sockets hand it, once CURVE has
opened it, in FOLDER/received. Each site also lists its secrets in FOLDER/secrets.

Usage: tapped_parties.py (honest | leaky) SITE... COORDINATOR
"""

import json
import multiprocessing
import struct
import sys
from pathlib import Path

import numpy as np
import zmq

from mpcfed.federation.folder import Folder
from mpcfed.jobs.library import connect
from mpcfed.network.links import Links
from mpcfed.protocol.messages import Deal, Piece, Report, Slice, decode
from mpcfed.runtime.journal import unstamped
from mpcfed.runtime.node import Node, coordinate

mode, folders = sys.argv[1], list(map(Path, sys.argv[2:]))
receive, send = zmq.Socket.recv, Links.send
frames, secrets = [], []


def receive_and_keep(socket, *arguments, **options):
    frame = receive(socket, *arguments, **options)
    frames.append(bytes(frame))
    return frame


def send_and_keep(links, party, head, body, *, relayed=False):
    message = None if relayed else decode(unstamped(head), body)
    if isinstance(message, Deal | Piece | Slice):
        kind = "seed" if getattr(message, "seeded", False) else type(message).__name__
        secrets.extend([(kind, bytes(body)), ("state digest", message.state)])
    is_sent = send(links, party, head, body, relayed=relayed)
    if is_sent and isinstance(message, Report):
        secrets.append(("Report", head))  # no secret: it shows that the record is whole
    return is_sent


def be_site(index, folder):
    weight, draw = 1234.56789 * (index + 1), np.random.default_rng(index)
    secrets.append(("weight", struct.pack(">d", weight)))  # as msgpack writes it
    with connect(folder, weight) as federation:
        for call in federation.average, federation.average, federation.sum:
            update = draw.normal(0, 1, 600)
            secrets.extend([("update", update.tobytes()), ("result", call(update).tobytes())])
        if mode == "leaky":
            driver, leak = federation._peer.driver, b"".join(secret for _, secret in secrets)
            driver.call(lambda: send(driver.links, len(folders) - 1, b"leak", leak))
    (folder / "secrets").write_text(json.dumps([(kind, data.hex()) for kind, data in secrets]))


def be_party(index, folder):
    if folder == folders[-1]:
        with Node(Folder.load(folder)) as node:
            coordinate(node)
    else:
        be_site(index, folder)
    (folder / "received").write_bytes(b"".join(frames))


zmq.Socket.recv, Links.send = receive_and_keep, send_and_keep
fork = multiprocessing.get_context("fork")
parties = [fork.Process(target=be_party, args=party) for party in enumerate(folders)]
for party in parties:
    party.start()
for party in parties:
    party.join()
sys.exit(any(party.exitcode for party in parties))
