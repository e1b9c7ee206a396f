"""Starts Python processes by forking them from a server that has imported the package already.

A new interpreter spends seconds on importing torch and numba, and the tests start hundreds. A
forked process is as real as any: it has its own memory, files, sockets and signals. What it cannot
show is a fault in start-up itself, so the tests of that and of the manual start new interpreters.
"""

import atexit
import itertools
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.warm.client import Forked

_HERE = Path(__file__).parent
_FOLDER = "MPCFED_TEST_SERVERS"  # a variable, by which pytest's workers find the same servers
_turns = itertools.count()


def start(command, stdout, stderr, *, cwd=None, env=None, fresh=False):
    """Start a command as `subprocess.Popen` does.

    Python is forked, unless it is to be `fresh` or has its own `env`, which may act on start-up.
    """
    with open(os.devnull) as stdin:  # noqa: PTH123
        if fresh or env or command[0] != sys.executable or sys.platform != "linux":
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            return subprocess.Popen(command, cwd=cwd, env=env, **streams)
        start_servers(1)
        servers = sorted(Path(os.environ[_FOLDER]).glob("*.socket"))
        files = dict(enumerate(file.fileno() for file in (stdin, stdout, stderr)))
        return Forked(str(servers[next(_turns) % len(servers)]), command[1:], files, cwd)


def start_servers(count):
    """Start so many, unless some run already. They end with this process.

    Each has its own seed for hashes. With two, sites that rely on the order of a set disagree.
    """
    if _FOLDER in os.environ or sys.platform != "linux":
        return
    # Only this user may enter it, and its path is short enough for a socket.
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    atexit.register(shutil.rmtree, folder)
    for number in range(count):
        python, address = folder / f"python-{number}", str(folder / f"{number}.socket")
        client = sys.executable, "-I", "-S", str(_HERE / "client.py"), address
        python.write_text(f'#!/bin/sh\nexec {shlex.join(client)} "$@"\n')
        python.chmod(0o700)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(address)
            listener.listen()
            command = sys.executable, _HERE / "server.py", str(listener.fileno()), python
            server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
        atexit.register(server.communicate)
    os.environ[_FOLDER] = str(folder)
