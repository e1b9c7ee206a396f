"""A node that stays up must not grow, and must sleep while it has nothing to do."""

import gc
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from mpcfed.federation.folder import Folder
from mpcfed.jobs.heap import use_one_heap
from mpcfed.service import client
from mpcfed.service.overview import read_overview
from tests.helpers import MPCFED, wait_until
from tests.service.counting import CountQuestion
from tests.service.nodes import write_federation

linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def footprint():
    gc.collect()
    files = len(list(Path("/proc/self/fd").iterdir()))
    megabytes = (
        int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    )
    return files, threading.active_count(), sys.getallocatedblocks(), megabytes


@linux
@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_memory_and_open_files_stay_flat_over_a_thousand_jobs(federation, caplog):
    caplog.set_level("WARNING", "mpcfed")  # or pytest would keep a record of every job
    use_one_heap()  # as a node does in its main thread; here each would get a heap before it could
    nodes = federation("abc", {"approve": ["count"]}, deadlines={}).start()
    sites, seen = [Folder.load(nodes[name]) for name in "abc"], []
    for number in range(1, 1001):
        assert client.ask(CountQuestion(), sites[number % 3])[0] == {"rows": 180}
        if number % 100 == 0:
            nodes.until(lambda: not any(read_overview(f).running for f in nodes.folders.values()))
            seen.append(footprint())
            print(number, "jobs; files, threads, Python's blocks and MB:", seen[-1], flush=True)
    files, threads, blocks, megabytes = (b - a for a, b in zip(seen[1], seen[-1], strict=True))
    assert files <= 2
    assert threads <= 0
    assert blocks < 4 * 800  # less than one object for each job at each node
    assert megabytes < 20


@linux
@pytest.mark.slow
def test_an_idle_node_uses_under_a_hundredth_of_a_core(tmp_path, launch):
    folders = write_federation(tmp_path, deadlines={})
    nodes = [launch(path, [*MPCFED, "serve", path]) for path in folders.values()]
    for path in folders.values():
        wait_until(lambda p=path: (seen := read_overview(p)) and seen.parties and not seen.troubles)

    def ticks():
        fields = [Path(f"/proc/{node.popen.pid}/stat").read_text().split() for node in nodes]
        return [int(each[13]) + int(each[14]) for each in fields]

    before, seconds = ticks(), 15
    time.sleep(seconds)
    used = [
        (b - a) / os.sysconf("SC_CLK_TCK") / seconds for a, b in zip(before, ticks(), strict=True)
    ]
    print("parts of a core:", used)
    assert max(used) < 0.01


def test_a_node_imports_no_torch_to_examine_a_training():
    script = """if True:
        import sys
        from mpcfed.service import roles, training
        from tests.service.desks import agreement_of
        schema = {"numbers": ["a", "b"]}
        agreement = agreement_of("abc", schema=schema)
        order, _ = training.complete_order({"label": "b"}, agreement, None)
        print(order.statement(agreement, "abc", None).columns, "torch" in sys.modules)
    """
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "['a', 'b'] False"
