"""A party that logs what it may do only once, and is killed just after its n-th message.

Usage: crashing_party.py FOLDER average|compute|checked CALLS [N]
"""

import hashlib
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

import mpcfed
from mpcfed.cli import main
from mpcfed.network.links import Links
from mpcfed.protocol.messages import Check, Deal, Flight, OutputVote, Piece, Vote, decode
from mpcfed.runtime.journal import unstamped

folder, use = Path(sys.argv[1]), sys.argv[2]
calls, last_message = int(sys.argv[3]), int([*sys.argv, 0][4])
send, count = Links.send, 0


def send_or_die(links, party, head, body, **options):
    global count
    if options:  # for the relay
        return send(links, party, head, body, **options)
    bare = unstamped(head)
    message = decode(bare, body)
    if isinstance(message, Deal | Vote | Flight | Check | OutputVote | Piece):
        recipient = party if isinstance(message, Deal | Flight) else None
        part = getattr(message, "number", getattr(message, "opener", None))
        act = type(message).__name__, message.round, recipient, part
        print(
            json.dumps({"act": act, "digest": hashlib.sha256(bare + bytes(body)).hexdigest()}),
            flush=True,
        )
    sent = send(links, party, head, body)
    count += type(message).__name__ != "Hello"
    if count == last_message > 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return sent


def next_value(federation, value):
    own = np.arange(3000.0) / 1000 if value is None else value + 0.125
    if use == "average":
        return federation.average(own)
    if use == "checked":  # the last site's values are far beyond the bound
        return federation.average(own + 1000 * (folder.name == "s3"), bound=150)
    return federation.compute(lambda total: total * 0.2, own, bounds=10)


Links.send = send_or_die
if folder.name == "coordinator":
    sys.argv[1:] = "coordinator", str(folder), "--json"
    main()

with mpcfed.connect(folder) as federation:
    call, value = federation.resume()
    while call < calls:
        try:
            value = next_value(federation, value)
            call += 1
        except mpcfed.OutOfStepError:
            call, value = federation.resume()
    error = 1e-3 if use == "checked" else 1e-5
    assert np.allclose(value, np.arange(3000.0) / 1000 + (calls - 1) / 8, atol=error, rtol=0)
    print(json.dumps({"result": hashlib.sha256(value).hexdigest()}), flush=True)
