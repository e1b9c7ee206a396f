"""Times rounds of Flower's SecAgg+ as it is deployed, on Linux. rivals.py runs it.

    python flower_deployed_round.py FOLDER ROUNDS SHARES

A SuperLink keeps its state in SQLite, and each site is a SuperNode that reaches it over TLS. All
listen on 127.0.0.1 alone. The time is that of every process that they start. The sites' traffic
passes through this process, which counts it, and whose own time is left out.
"""

import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

FOLDER, ROUNDS, SHARES = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
SITES = len(np.load(FOLDER / "weights.npy"))
HOST, BIN, HOME = "127.0.0.1", Path(sys.executable).parent, FOLDER / "flower"
CERTIFICATE, KEY = HOME / "certificate.pem", HOME / "key.pem"
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    FLWR_LOG_LEVEL="ERROR",
    PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}",
    NO_PROXY=HOST,
)
relayed, readings = [], []


def write_certificate():
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=benchmark")
    ends = now - timedelta(hours=1), now + timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, *ends)
    certificate = draft.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    CERTIFICATE.write_bytes(certificate.public_bytes(pem))
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    KEY.write_bytes(key.private_bytes(pem, *plain))


def in_thread(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def listen(handle):
    """Returns a port whose connections go to `handle`."""
    server = socket.create_server((HOST, 0))

    def accept():
        while True:
            in_thread(handle, server.accept()[0])

    in_thread(accept)
    return server.getsockname()[1]


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def relay(site):
    link = socket.create_connection((HOST, link_port))
    in_thread(copy, link, site)
    copy(site, link)


def copy(source, target):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 20):
            relayed.append(len(data))
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def descendants():
    """Returns the CPU seconds of each process below this one, with those of its ended children."""
    fields = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields[int(path.parent.name)] = path.read_text().rpartition(")")[2].split()
    family = [os.getpid()]
    for parent in family:  # which grows
        family += [child for child, own in fields.items() if int(own[1]) == parent]
    tick = os.sysconf("SC_CLK_TCK")
    return {pid: sum(map(int, fields[pid][11:15])) / tick for pid in family[1:]}


def read_meter(caller):
    with caller:
        readings.append((sum(descendants().values()), sum(relayed)))


def start(home, program, *options):
    environment = os.environ | {"FLWR_HOME": str(HOME / home)}
    command = [BIN / program, *map(str, options)]
    return subprocess.Popen(command, env=environment, cwd=HOME, stdout=sys.stderr)


def stop_all():
    for pid in descendants():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def wait_until(condition, parties):
    end = time.monotonic() + 60 * SITES * ROUNDS + 120
    while not condition():
        if time.monotonic() > end:
            sys.exit("Flower has stalled. On a busy machine, its tasks expire before they start")
        if any(party.poll() is not None for party in parties):
            sys.exit("a process of Flower has ended")
        time.sleep(0.2)


def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex((HOST, link_port)) == 0


signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
(HOME / "user").mkdir(parents=True)
write_certificate()
link_port = free_port()
(HOME / "user" / "config.toml").write_text(
    f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "{HOST}:{link_port}"\n'
    f"root-certificates = {json.dumps(str(CERTIFICATE))}\n"
)
with ExitStack() as stack:
    stack.callback(stop_all)
    tls = "--ssl-certfile", CERTIFICATE, "--ssl-ca-certfile", CERTIFICATE, "--ssl-keyfile", KEY
    place = "--host", HOST, "--port", link_port, "--database", HOME / "state.db"
    parties = [start("link", "flower-superlink", *tls, *place)]
    wait_until(is_listening, parties)
    link = "--superlink", f"{HOST}:{listen(relay)}", "--root-certificates", CERTIFICATE
    for site in range(SITES):
        own = "--host", HOST, "--port", free_port(), "--node-config", f"index={site}"
        parties.append(start(f"site-{site}", "flower-supernode", *link, *own))
    settings = f"folder='{FOLDER}' rounds={ROUNDS} shares={SHARES} meter={listen(read_meter)}"
    app = Path(__file__).resolve().with_name("flower_app")
    if start("user", "flwr", "run", app, "own", "--run-config", settings).wait():
        sys.exit("Flower has refused the run")
    wait_until((FOLDER / "average.npy").exists, parties)
    time.sleep(1)  # for the file to be complete

seconds, traffic = (np.array(readings[1::2]) - readings[::2]).T
np.save(FOLDER / "bytes.npy", np.median(traffic) / SITES)
print(json.dumps(seconds.tolist()))
