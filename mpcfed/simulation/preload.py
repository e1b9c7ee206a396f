"""Prepares the executor's fork server, which imports this first. Nothing else may import it."""

import gc
import os
import sys


def _end_with_cause(kind: type[BaseException], error: BaseException, _: object) -> None:
    if kind is not EOFError:  # which means that the parent broke off a request, and it says why
        print(f"{kind.__name__}: {error}", file=sys.stderr, flush=True)
    os._exit(1)  # tearing down half-imported libraries would only add errors


# Ctrl-C then reaches only the executor's own process, which ends the others.
os.setsid()
# What a worker prints must not mix with the command's results.
os.dup2(2, 1)
# If too little memory ends the server, the cause is enough.
sys.excepthook = _end_with_cause
# Imports make many objects and next to no garbage. Unless those objects are frozen, each worker's
# collector touches, and so copies, them all.
gc.disable()
os.register_at_fork(before=gc.freeze, after_in_child=gc.enable)
