"""Starts a party of MPyC on the loopback address that its options give it."""

import asyncio
from functools import partial

from mpyc.runtime import mpc


async def start_on_own_address():
    # By itself it would listen on every interface, and it unpickles what it receives.
    loop = asyncio.get_running_loop()
    loop.create_server = partial(loop.create_server, host=mpc.parties[mpc.pid].host)
    await mpc.start()
