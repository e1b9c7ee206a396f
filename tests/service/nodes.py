"""Served nodes on real links and folders, each in a thread of this process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

from typer.testing import CliRunner

from mpcfed.cli import app
from mpcfed.federation.folder import Folder
from mpcfed.service import client
from mpcfed.service.book import Book
from mpcfed.service.overview import read_overview
from mpcfed.service.roles import serve_folder
from mpcfed.simulation.loopback import write_folders
from tests.helpers import QUICK, wait_until, write_patients

SCHEMA = {
    "numbers": ["age", "cost"],
    "categories": {"smoker": ["no", "yes"]},
    "label": {"name": "ill", "kind": "binary", "classes": ["no", "yes"]},
    "bounds": {"age": [0, 120], "cost": [0, 2000]},
}


def write_federation(root, names="abc", policy=None, without_data=(), **settings):
    sites = {name: {"data": "rows.csv", "policy": policy or {}} for name in names}
    common = {"deadlines": QUICK, "schema": SCHEMA} | settings
    folders = write_folders(root, sites, common, without_data=without_data)
    for seed, name in enumerate(names):
        write_patients(folders[name] / "rows.csv", 60, seed)
    return folders


def command(*arguments):
    """Run a command in this process, and return what it printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def status(folder):
    result = CliRunner().invoke(app, ["status", str(folder), "--json"], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)


class Nodes:
    def __init__(self, folders):
        self.folders, self._running = folders, {}
        self._pool = ThreadPoolExecutor(16)

    def __getitem__(self, name):
        return self.folders[name]

    def start(self, *names):
        for name in names or self.folders:
            stop = threading.Event()
            self._running[name] = stop, self._pool.submit(serve_folder, self[name], stop.is_set)
        for name in names or self.folders:
            self.until(lambda name=name: read_overview(self[name]))
        return self

    def stop(self, *names):
        stopping = [self._running.pop(name) for name in names or list(self._running)]
        for stop, _ in stopping:
            stop.set()
        return [ended.result(60) for _, ended in stopping]

    def until(self, condition):
        def check():
            for _, ended in self._running.values():
                if ended.done():
                    ended.result()
            return condition()

        return wait_until(check)

    def propose(self, name, **job):
        folder = Folder.load(self[name])
        return client.propose(folder, client.draft_job(job, folder, self[name]))

    def record(self, name, job, state=None):
        """Wait until the job is known at the site, and in that state if one is given."""
        book = Book(self[name])

        def is_there():
            record = book.record(job) if book.knows(job) else None
            assert not (record and record.outcome and state not in (None, record.state)), record
            return record if record and state in (None, record.state) else None

        return self.until(is_there)

    def approve(self, job, names):
        for name in names:
            self.record(name, job)
            command("approve", self[name], job[:12])

    def findings(self, job, names):
        """Return the answer, which all these sites must have alike."""
        for name in names:
            self.record(name, job, "done")
        first, *others = (Book(self[name]).result(job)["findings"] for name in names)
        assert all(each == first for each in others)
        return first
