"""Has the server run a Python command line. As a script, this stands in for `python` itself.

It imports nothing but the standard library, so that it starts in milliseconds.
"""

import json
import os
import select
import signal
import socket
import struct
import sys

NUMBER = struct.Struct("i")


class Forked:
    """A child of the server, with as much of `subprocess.Popen` as the tests use.

    `files` says which of this process's descriptors it gets, by the numbers that they have there.
    """

    def __init__(self, address, arguments, files, cwd=None):
        self.returncode = None
        self._line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._line.connect(address)
        request = [arguments, list(files), os.path.abspath(cwd or "."), dict(os.environ)]  # noqa: PTH100
        socket.send_fds(self._line, [json.dumps(request).encode()], list(files.values()))
        self.pid = self._read_number()

    def poll(self):
        return self._status_within(0)

    def wait(self, timeout=None):
        if self._status_within(timeout) is None:
            raise TimeoutError(f"process {self.pid} has not ended in {timeout} seconds")
        return self.returncode

    def send_signal(self, how):
        if self.poll() is None:
            try:  # noqa: SIM105
                os.kill(self.pid, how)
            except ProcessLookupError:  # its status is on the way
                pass

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _status_within(self, seconds):
        if self.returncode is None:
            watch = select.poll()
            watch.register(self._line, select.POLLIN)
            if watch.poll(None if seconds is None else 1000 * seconds):
                self.returncode = self._read_number()
                self._line.close()
        return self.returncode

    def _read_number(self):
        if not (answer := self._line.recv(NUMBER.size)):
            raise ConnectionError("the server that forks the tests' processes has ended")
        return NUMBER.unpack(answer)[0]


def open_descriptors():
    listed = map(int, os.listdir("/proc/self/fd"))  # noqa: PTH208
    return [each for each in listed if os.path.exists(f"/proc/self/fd/{each}")]  # noqa: PTH110


if __name__ == "__main__":
    inherited = open_descriptors()
    child = Forked(sys.argv[1], sys.argv[2:], {each: each for each in inherited})
    for each in inherited:
        os.close(each)  # or a pipe would outlast the child's use of it
    sys.exit(child.wait() != 0)
