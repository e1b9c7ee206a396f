"""One party's rounds of a weighted average in MPyC. rivals.py runs one of these for each site.

    python mpyc_round.py FOLDER ROUNDS -P HOST:PORT ... -I SITE --no-prss

MPyC's default threshold holds: fewer than half of the sites. Its links are not encrypted.
"""

import json
import sys
import time
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np
from mpyc.runtime import mpc  # it takes its own options out of sys.argv
from mpyc_links import start_on_own_address

FOLDER, ROUNDS = Path(sys.argv[1]), int(sys.argv[2])
WEIGHTS, UPDATE = np.load(FOLDER / "weights.npy"), np.load(FOLDER / f"{mpc.pid}.npy")


async def main():
    await start_on_own_address()
    fixed_point, seconds = mpc.SecFxp(32, 24), []
    for _ in range(ROUNDS):
        before = time.process_time()
        own = fixed_point.array(UPDATE.astype(np.float64) * (WEIGHTS[mpc.pid] / WEIGHTS.sum()))
        average = await mpc.output(reduce(add, mpc.input(own)))
        seconds.append(time.process_time() - before)
    await mpc.shutdown()
    if mpc.pid == 0:
        np.save(FOLDER / "average.npy", np.asarray(average, np.float64))
    print(json.dumps(seconds))


mpc.run(main())
