"""Imports all of the package once, and then forks a process for each command line that it is sent.

Usage: server.py LISTENER PYTHON. The first is a socket's descriptor, and the second a program that
stands in for Python. The server ends when its standard input does.
"""

import atexit
import fcntl
import gc
import importlib
import json
import multiprocessing
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import tempfile
import warnings
from contextlib import suppress

from client import NUMBER

ACTS_ON_IMPORT = "__main__", "preload"
# The package imports these on first use.
LIBRARIES = "cryptography.hazmat.backends.openssl", "fastexcel", "sklearn.datasets", "sympy"
MOST_FILES, MOST_BYTES = 64, 1 << 20


def import_everything():
    gc.disable()
    package = importlib.import_module("mpcfed")
    found = pkgutil.walk_packages(package.__path__, "mpcfed.")
    for name in *LIBRARIES, *(each.name for each in found):
        if not name.endswith(ACTS_ON_IMPORT):
            importlib.import_module(name)
    gc.freeze()  # or each child's collector would touch, and so copy, every object
    gc.enable()


def serve(listener):
    """Return only in a child, with the request and the descriptors that came with it."""
    # Importing polars starts idle threads, as it does in the executor's own fork server.
    warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning, "__main__")
    lines = {}  # by the child's process id
    wake, waker = socket.socketpair()
    waker.setblocking(False)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    while True:
        ready = select.select([0, wake, listener, *lines.values()], [], [])[0]
        if wake in ready:
            wake.recv(4096)
        for pid, line in list(lines.items()):
            if is_unwanted := line in ready or 0 in ready:  # whoever asked for it is gone
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, 0 if is_unwanted else os.WNOHANG)
            if ended:
                with lines.pop(pid), suppress(ConnectionError):
                    line.send(NUMBER.pack(os.waitstatus_to_exitcode(status)))
        if 0 in ready:
            os._exit(0)
        if listener in ready:
            line = listener.accept()[0]
            request, files, *_ = socket.recv_fds(line, MOST_BYTES, MOST_FILES)
            if not request:
                continue
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                signal.signal(signal.SIGINT, signal.default_int_handler)
                for each in listener, wake, waker, line, *lines.values():
                    each.close()
                return json.loads(request), files
            lines[pid] = line
            for each in files:
                os.close(each)
            with suppress(ConnectionError):
                line.send(NUMBER.pack(pid))


def take_over(numbers, files, folder, environment):
    """Give this process the files, the folder and the environment that a new one would have."""
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD, max(*numbers, *files) + 1) for each in files]
    for each in files:
        os.close(each)
    for number, each in zip(numbers, moved, strict=True):
        os.dup2(each, number)
        os.close(each)
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None


def run(arguments):
    """Do as `python ARGUMENTS` does."""
    if arguments[0] == "-B":  # multiprocessing passes PYTHONDONTWRITEBYTECODE on in this way
        arguments = arguments[1:]
    match arguments:
        case ["-m", module, *rest]:
            sys.argv[:], sys.path[0] = [module, *rest], os.getcwd()  # noqa: PTH109
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", program, *rest]:
            sys.argv[:], sys.path[0] = ["-c", *rest], ""
            exec(program, {"__name__": "__main__"})  # noqa: S102
        case [script, *_]:
            sys.argv[:], sys.path[0] = arguments, os.path.dirname(script)  # noqa: PTH120
            runpy.run_path(script, run_name="__main__")


def main():
    def leave():
        """Run after all other exit handlers, to save the time that tearing down torch takes."""
        if status is not None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    status = None
    atexit.register(leave)
    import_everything()
    multiprocessing.set_executable(sys.argv[2])  # so that the executor's fork server starts warm
    (arguments, numbers, *surroundings), files = serve(socket.socket(fileno=int(sys.argv[1])))
    take_over(numbers, files, *surroundings)
    try:
        run(arguments)
        status = 0
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else None
        raise


main()
