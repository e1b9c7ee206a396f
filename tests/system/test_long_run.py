import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.helpers import mpcfed, wait_until


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_files_and_disk_stay_flat_over_a_thousand_rounds(tmp_path, launch, patients):
    options = (
        "--label",
        "ill",
        "--sites",
        3,
        "--rounds",
        1200,
        "--model",
        "mlp:128,128",
        "--prepare",
    )
    mpcfed("simulate", patients, *options, "--score-every", 10, "--out", tmp_path)
    folders = *tmp_path.glob("sites/*"), tmp_path / "coordinator"
    site, *others, hub = (launch(folder, fresh=True) for folder in folders)  # for true sizes

    def usage(party):
        process = Path(f"/proc/{party.popen.pid}")
        resident = int((process / "statm").read_text().split()[1]) * 4096
        files = *party.folder.glob("state.sqlite*"), *party.folder.glob("state/*")
        disk = sum(path.stat().st_size for path in files)
        return resident, len(list((process / "fd").iterdir())), disk

    samples = []
    for number in 100, 1100:
        wait_until(lambda number=number: site.reached(number), 700)
        samples.append([usage(site), usage(hub)])
    print("memory, open files and disk, of a site and the coordinator:", *samples, sep="\n")
    for (memory, files, disk), later in zip(*samples, strict=True):
        # Keeping every round's shares would be 100 MB more by then.
        assert later[0] < memory + 8e6
        assert later[1] <= files + 2
        assert later[2] < disk + 5e5
    assert len({party.result()["model_digest"] for party in (site, *others)}) == 1
    with closing(sqlite3.connect(site.folder / "state.sqlite")) as store:
        assert store.execute("SELECT DISTINCT kind FROM records").fetchall() == [("Hello",)]
        assert store.execute("SELECT kind FROM files").fetchall() == [("state",)]
