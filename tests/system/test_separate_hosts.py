"""The four hospitals, each on a host of its own, set up by the runbook's commands."""

import os
import shutil
import time

import pytest

from tests.helpers import MPCFED, mpcfed, wait_until
from tests.system.namespaces import Network

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or not all(map(shutil.which, ["ip", "nft", "vde_switch", "wirefilter"])),
        reason="needs root, iproute2, nftables, vde-switch and vde-wirefilter",
    ),
]
HOSPITALS = "cleveland", "hungarian", "switzerland", "va"


def train(root, heart, launch, *, blocked=False, impairment=None):
    """Returns the model's digest, how the sites were linked, and the seconds for a round."""
    header, *rows = heart.read_text().splitlines()
    root.mkdir()
    with Network() as network:
        hosts = {}
        for name in (*HOSPITALS, "coordinator"):
            is_site = name in HOSPITALS
            address, hosts[name] = network.add_host(
                blocked=blocked and is_site, impairment=impairment
            )
            table = root / f"{name}.csv"
            table.write_text("\n".join([header, *(row for row in rows if row.startswith(name))]))
            mpcfed(
                "keygen", root / name, "--address", f"{address}:7400", *["--data", table] * is_site
            )
        columns = "--table", root / "cleveland.csv", "--label", "disease", "--ignore", "hospital"
        mpcfed("init", *root.glob("*/*.card"), *columns, "--out", root / "federation.toml")
        for name in hosts:
            shutil.copy(root / "federation.toml", root / name)

        hub = launch(root / "coordinator", prefix=hosts.pop("coordinator"))
        check = [*MPCFED, "check", "--json", "--wait", 60]
        checks = [launch(root / name, [*check, root / name], host) for name, host in hosts.items()]
        found = [check.result()["links"] for check in checks]
        links = {links[name] for links in found for name in HOSPITALS if name in links}

        sites = [launch(root / name, prefix=host) for name, host in hosts.items()]
        times = [
            wait_until(lambda n=n: sites[0].reached(n) and time.monotonic(), 200) for n in (5, 30)
        ]
        (digest,) = {site.result()["model_digest"] for site in sites}
        assert hub.result() == {"finished": True}
    return digest, links, (times[1] - times[0]) / 25


@pytest.mark.timeout(600)
def test_the_model_is_the_same_directly_through_firewalls_and_over_bad_links(
    tmp_path, data, launch
):
    heart = data / "heart.csv"
    direct = train(tmp_path / "direct", heart, launch)
    blocked = train(tmp_path / "blocked", heart, launch, blocked=True)
    # A packet crosses two hosts' wires, so that is 50 ms and 1% each way.
    impaired = train(tmp_path / "impaired", heart, launch, impairment=["-d", "25", "-l", "0.5"])
    print("digest, links and seconds a round:", direct, blocked, impaired, sep="\n")
    assert direct[0] == blocked[0] == impaired[0]
    assert (direct[1], blocked[1]) == ({"direct"}, {"relayed"})
