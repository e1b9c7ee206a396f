"""One party's products or comparisons in MPyC. programs.py runs one of these for each site.

    python mpyc_program.py FOLDER OPERATOR ROUNDS -P HOST:PORT ... -I SITE -T THRESHOLD

The first party puts in the operands and saves the result. Neither of those steps is timed.
"""

import json
import operator
import sys
import time
from pathlib import Path

import numpy as np
from mpyc.runtime import mpc  # it takes its own options out of sys.argv
from mpyc_links import start_on_own_address

FOLDER, APPLY, ROUNDS = Path(sys.argv[1]), getattr(operator, sys.argv[2]), int(sys.argv[3])


async def clock_once_all_have(*arrays):
    """Waits until every party has its shares of the arrays, and then reads the CPU clock."""
    await mpc.gather(*arrays)
    await mpc.transfer(None)
    return time.process_time()


async def main():
    await start_on_own_address()
    rows, seconds = np.load(FOLDER / "operands.npy"), []
    operands = [mpc.input(mpc.SecInt(32).array(row), senders=0) for row in rows]
    for _ in range(ROUNDS):
        before = await clock_once_all_have(*operands)
        shared = APPLY(*operands)
        seconds.append(await clock_once_all_have(shared) - before)
    result = await mpc.output(shared)
    await mpc.shutdown()
    if mpc.pid == 0:
        np.save(FOLDER / "result.npy", np.asarray(result, np.int64))
    print(json.dumps(seconds))


mpc.run(main())
