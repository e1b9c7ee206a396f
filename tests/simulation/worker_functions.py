"""What the workers of test_executor.py run."""

import multiprocessing
import os
import signal
import time

import zmq

from mpcfed.errors import InputError, SitesGoneError
from mpcfed.simulation.executor import Order, Payload

IMPORTED_BY = os.getpid()


class Act(Order):
    function = f"{__name__}:act"
    deed: str = "greet"


class Greeting(Payload):
    pid: int
    imported_by: int
    data: bytes


def act(order, emit):
    match order.deed:
        case "greet":
            print("chatter")
            emit(Greeting(pid=os.getpid(), imported_by=IMPORTED_BY, data=b"\xff\0"))
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "die, leaving a child":
            if os.fork():
                os._exit(3)
            multiprocessing.parent_process().join()
            os._exit(0)
        case "wait":
            time.sleep(1000)
        case "follow":
            raise SitesGoneError("the others are gone")
        case "refuse":
            time.sleep(0.2)
            raise InputError("cannot read \udcff.csv")
        case "crash":
            raise KeyError("layer")
        case "exhaust memory":
            bytearray(1 << 60)
        case "exhaust files":
            raise zmq.ZMQError(24)
