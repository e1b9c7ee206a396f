"""All parties' products or comparisons in SPU, for programs.py.

    python spu_program.py FOLDER OPERATOR ROUNDS SITES

Each party is a thread, and the links are in memory, so it opens no socket. Three parties run ABY3.
More run Semi2k, which trusts the first of them to deal. Only `Runtime.run` is timed.
"""

import json
import operator
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import spu
from spu import libspu
from spu.utils import frontend

FOLDER, APPLY = Path(sys.argv[1]), getattr(operator, sys.argv[2])
ROUNDS, SITES = map(int, sys.argv[3:])
SECRET = libspu.Visibility.VIS_SECRET
PROTOCOL = libspu.ProtocolKind.ABY3 if SITES == 3 else libspu.ProtocolKind.SEMI2K
CONFIG = libspu.RuntimeConfig(protocol=PROTOCOL, field=libspu.FieldType.FM32)


def main():
    x, y = np.load(FOLDER / "operands.npy").astype(np.int32)
    names = ["x", "y"]
    executable, _ = frontend.compile(
        frontend.Kind.JAX,
        lambda a, b: APPLY(a, b),
        (x, y),
        {},
        names,
        [SECRET] * 2,
        lambda _: ["z"],
    )
    io, roster = spu.Io(SITES, CONFIG), libspu.link.Desc()
    dealt = io.make_shares(x, SECRET), io.make_shares(y, SECRET)
    for site in range(SITES):
        roster.add_party(f"site-{site}", f"thread-{site}")

    def join(site):
        runtime = spu.Runtime(libspu.link.create_mem(roster, site), CONFIG)
        for name, shares in zip(names, dealt, strict=True):
            runtime.set_var(name, shares[site])
        return runtime

    with ThreadPoolExecutor(SITES) as pool:
        runtimes, seconds = list(pool.map(join, range(SITES))), []
        for _ in range(ROUNDS):
            before = time.process_time()
            list(pool.map(lambda runtime: runtime.run(executable), runtimes))
            seconds.append(time.process_time() - before)
    np.save(FOLDER / "result.npy", io.reconstruct([runtime.get_var("z") for runtime in runtimes]))
    print(json.dumps(seconds))


main()
