"""Hosts in network namespaces of their own, joined by a bridge that is in one too."""

import os
import subprocess
import tempfile
from contextlib import ExitStack

from tests.helpers import wait_until

_FIREWALL = """table inet site { chain inbound { type filter hook input priority 0; policy drop;
    iif lo accept; ct state established,related accept; }; }"""


class Network(ExitStack):
    def __enter__(self):
        self._prefix = f"mpcfed{os.urandom(3).hex()}"
        self._hosts = 0
        self._switch = self._namespace("switch")
        self._ip(self._switch, "link add lan up type bridge")
        return self

    def add_host(self, *, blocked=False, impairment=None, megabits=None):
        """Returns its address, and the words that run a command on it."""
        self._hosts += 1
        number = self._hosts
        host, address = self._namespace(str(number)), f"192.0.2.{number}"
        self._ip(self._switch, f"link add port{number} up type veth peer name eth0 netns {host}")
        for command in f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up":
            self._ip(host, command)
        if blocked:
            subprocess.run(
                [*self._inside(host), "nft", "-f-"], input=_FIREWALL.encode(), check=True
            )
        if megabits:
            self._limit_rate(host, "eth0", megabits)
            self._limit_rate(self._switch, f"port{number}", megabits)
        bridge = self._impair(number, impairment) if impairment else "lan"
        self._ip(self._switch, f"link set port{number} master {bridge}")
        return address, self._inside(host)

    def _limit_rate(self, namespace, device, megabits):
        queue = f"root tbf rate {megabits}mbit burst 4kb latency 200ms"
        subprocess.run(
            ["tc", "-n", namespace, "qdisc", "add", "dev", device, *queue.split()], check=True
        )

    def _impair(self, number, options):
        """Puts wirefilter between the host and the bridge, since not every kernel has netem."""
        near, far, bridge = f"near{number}", f"far{number}", f"wire{number}"
        self._ip(self._switch, f"link add {bridge} up type bridge")
        for tap, master in (near, bridge), (far, "lan"):
            self._ip(self._switch, f"tuntap add {tap} mode tap")
            self._ip(self._switch, f"link set {tap} up master {master}")
        hub = os.path.join(self.enter_context(tempfile.TemporaryDirectory()), "hub")  # noqa: PTH118
        self._start("vde_switch", "--hub", "--tap", near, "--sock", hub)
        wait_until(lambda: os.access(f"{hub}/ctl", os.F_OK))
        self._start("wirefilter", "-v", f"{hub}:tap://{far}", *options)
        return bridge

    def _start(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        process = self.enter_context(
            subprocess.Popen([*self._inside(self._switch), *command], **pipes)
        )
        self.callback(process.kill)

    def _namespace(self, name):
        name = f"{self._prefix}-{name}"
        subprocess.run(["ip", "netns", "add", name], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        return name

    def _ip(self, namespace, command):
        subprocess.run(["ip", "-n", namespace, *command.split()], check=True)

    def _inside(self, namespace):
        return ["ip", "netns", "exec", namespace]
