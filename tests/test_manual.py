"""Runs the `sh` blocks of the docs as typed, each page in a folder of its own."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from typer.main import get_command

from mpcfed.cli import app
from tests.helpers import MPCFED, ROOT, own_ports

RUNBOOK = "peers/README.md"
SITES = "aalborg", "odense", "viborg"
AT_EVERY_SITE = re.compile(r"mpcfed (keygen|describe|check|peer|stats) aalborg\b")
ENDS_A_RUN = re.compile(r"mpcfed (peer|stats) aalborg\b")
# Lines that begin so are parsed, and the files that they name must exist, but they are not run.
TOO_LONG = (
    "mpcfed study examples/studies/explanations.toml",
    "mpcfed study examples/studies/thesis-mnist.toml",
    "mpcfed study examples/studies/thesis-rehabilitation.toml",
    "mpcfed study examples/studies/thesis-explanations.toml",
    "mpcfed report thesis-explanations-results",
    "mpcfed study examples/studies/mhealth.toml",
    "mpcfed study examples/studies/readmission.toml",
    "mpcfed study examples/studies/strategies.toml",
    "mpcfed study examples/studies/strategies-heart.toml",
    "mpcfed report explanations-results",
    "mpcfed bench --peers 3,5 --size 2000,100000",
)
NOT_OURS = "make ", "pip ", "python3 -m venv ", ". ~/", ".venv/bin/"
SCHEMA = """
[schema]
numbers = ["age", "pressure"]
categories.smoker = ["no", "yes"]
label = { name = "disease", kind = "binary", classes = ["no", "yes"] }
"""


def lines_of(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [line for line in (re.sub(r"(^|\s+)#.*", "", line) for line in lines) if line]


PAGES = {
    page.relative_to(ROOT).as_posix(): lines_of(page)
    for pattern in ("README.md", RUNBOOK, "docs/*.md", "protocols/*.md")
    for page in sorted(ROOT.glob(pattern))
}


def pages_to_run():
    """Of pages with the same commands, one is enough."""
    found = {}
    for page, lines in PAGES.items():
        if runnable := tuple(line for line in lines if not line.startswith(TOO_LONG + NOT_OURS)):
            found.setdefault(runnable, page)
    return [pytest.param(lines, id=page) for lines, page in found.items()]


def parse(words):
    name, *arguments = words
    get_command(app).commands[name].make_context(name, arguments)


def write_samples(folder, rows=300):
    draw = np.random.default_rng(0)
    age, smoker = draw.integers(30, 90, rows), draw.random(rows) < 0.4
    table = pl.DataFrame(
        {
            "case_id": np.arange(rows),
            "hospital": draw.choice(["north", "south", "west"], rows),
            "age": age,
            "pressure": draw.normal(130, 15, rows).round(1),
            "smoker": np.where(smoker, "yes", "no"),
            "disease": np.where(age + 15 * smoker + draw.normal(0, 8, rows) > 66, "yes", "no"),
        }
    )
    table.write_csv(folder / "patients.csv")
    table.write_excel(folder / "patients.xlsx")
    table.head(20).drop("disease").write_csv(folder / "new-patients.csv")
    (folder / "schema.toml").write_text(SCHEMA)
    shutil.copytree(ROOT / "examples", folder / "examples")


class Reader:
    """Types a page's lines for all parties, and hands files over where the prose says to."""

    def __init__(self, folder):
        self._folder, self._ports = folder, own_ports()
        self._started, self._coordinator = [], None

    def follow(self, line):
        if line.startswith("mpcfed coordinator "):
            self._coordinator = self._start(line)
            return
        sites = SITES if AT_EVERY_SITE.match(line) else SITES[:1]
        for started in [self._start(line.replace(SITES[0], site)) for site in sites]:
            self._finish(*started)
        if ENDS_A_RUN.match(line):
            self._finish(*self._coordinator)
        if line.startswith("mpcfed describe "):
            for columns in self._folder.glob("*/*.columns"):
                shutil.copy(columns, self._folder)
        for card in self._folder.glob("*/*.card"):
            if line.startswith("mpcfed keygen "):
                shutil.copy(card, self._folder)
            elif line.startswith("mpcfed init "):
                shutil.copy(self._folder / "federation.toml", card.parent)

    def _start(self, line):
        line = re.sub(r"[\w.]+\.example:\d+", lambda _: f"127.0.0.1:{next(self._ports)}", line)
        script = f'mpcfed() {{ {shlex.join(MPCFED)} "$@"; }}; {line}'
        log = self._folder.parent / f"{len(self._started)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                ["/bin/sh", "-c", script],
                cwd=self._folder,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self._started.append(process)
        return process, line, log

    def _finish(self, process, line, log):
        status, output = process.wait(), log.read_text()
        assert status == 0, f"{line}\n{output}"
        assert "Traceback" not in output, f"{line}\n{output}"

    def stop(self):
        for process in self._started:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@pytest.fixture
def reader(tmp_path):
    folder = tmp_path / "page"
    folder.mkdir()
    write_samples(folder)
    reader = Reader(folder)
    yield reader
    reader.stop()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("lines", pages_to_run())
def test_a_page_runs_as_typed(reader, lines):
    text = "\n".join(lines)
    if ".card" in text and "keygen" not in text:
        lines = [line for line in PAGES[RUNBOOK] if line.startswith("mpcfed keygen ")] + list(lines)
    for line in lines:
        reader.follow(line)


@pytest.mark.parametrize("page", [page for page, lines in PAGES.items() if lines])
def test_every_command_parses_and_the_project_has_the_files_it_names(page):
    for words in map(shlex.split, PAGES[page]):
        if words[0] == "mpcfed":
            parse(words[1:])
        if words[0] == "make":
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
        for word in words:
            if re.match("(benchmarks|examples|peers|protocols|tests)/", word):
                assert list(ROOT.glob(word.partition(":")[0])), word


@pytest.mark.parametrize("start", TOO_LONG)
def test_only_commands_that_the_docs_have_are_excused(start):
    assert any(line.startswith(start) for lines in PAGES.values() for line in lines)


def test_the_units_and_the_image_use_commands_and_files_that_exist():
    units = "".join(unit.read_text() for unit in (ROOT / "peers" / "systemd").iterdir())
    image = (ROOT / "peers" / "Containerfile").read_text()
    commands = re.findall(r"(?:^ExecStart=\S+|podman run .*) ?mpcfed (.*)", units + image, re.M)
    assert sorted(command.split()[0] for command in commands) == ["serve"] * 3
    for command in commands:
        parse(command.split())
    for sources in re.findall(r"^COPY (.*) \S+$", image, re.MULTILINE):
        assert all((ROOT / source).exists() for source in sources.split())
