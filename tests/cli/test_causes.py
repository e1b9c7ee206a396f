"""Extreme input and a machine that runs short each give their cause, through the command line."""

import errno
import shutil
import socket
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import typer

from mpcfed import cli
from mpcfed.federation.folder import Folder
from mpcfed.federation.resources import in_words
from mpcfed.tables.writing import as_csv
from tests.helpers import MPCFED, ROOT, library_folders, mpcfed
from tests.limits import limited

MODEL = next((ROOT / "tests/formats/1").glob("*/models/*.safetensors"))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, and returns its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # which typer replaces

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mpcfed", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def init(run, patients):
    for name in "a", "b", "c":
        run("keygen", name, "--data", patients)
    run("keygen", "coordinator", "--address", "127.0.0.1:7400")
    return "init", *Path().glob("*/*.card"), "--table", patients, "--label", "ill"


def assert_a_retry_works(run, arguments, room):
    before = set(Path().rglob("*"))
    with limited("FSIZE", room):
        status, said = run(*arguments)
    assert (status, set(Path().rglob("*"))) == (1, before)
    assert "cannot write" in said
    assert run(*arguments)[0] == 0


@pytest.mark.parametrize("room", [0, 70, 100])
def test_keygen_on_a_full_disk_leaves_nothing(run, room):
    assert_a_retry_works(run, ["keygen", "sites/aalborg"], room)


def test_init_on_a_full_disk_leaves_nothing(run, init):
    assert_a_retry_works(run, init, 300)


def test_predict_on_a_full_disk_leaves_nothing(run, patients):
    arguments = "predict", MODEL, patients, "--out", "scores.csv"
    assert_a_retry_works(run, arguments, 300)
    assert "scores.csv exists, and is never overwritten" in run(*arguments)[1]


def test_only_a_full_disk_is_called_one():
    codes = errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.EIO, errno.EFBIG
    assert [code for code in codes if "full" in in_words(OSError(code, ""))] == list(codes[:2])


def test_no_command_drops_a_repeated_option(run, monkeypatch):
    monkeypatch.setattr(typer.main, "get_command", cache(typer.main.get_command))  # for speed
    tried = 0
    for name, command in typer.main.get_command(cli.app).commands.items():
        for option in command.params:
            if option.param_type_name == "option" and not (option.is_flag or option.multiple):
                flag, tried = option.opts[0], tried + 1
                status, said = run(name, flag, "1", f"{flag}=2")
                assert (status, f"{flag} is given 2 times" in said) == (2, True), (name, said)
    assert tried > 100


def test_options_that_may_be_repeated_still_can(run, init):
    assert "commas between" in run(*init, "--ignore", "age", "--ignore", "cost")[1]
    assert "two values for decimal" in run(*init, "--read", "decimal=,", "--read", "decimal=.")[1]
    assert "two values for mu" in run(*init, "--strategy", "fedprox:mu=1,mu=2")[1]
    assert run(*init, "--read", "decimal=.", "--read", "encoding=utf-8")[0] == 0


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--lr", "1e300", "a learning rate is from"),
        ("--lr", "1e-300", "a learning rate is from"),
        ("--lr", "nan", "lr: "),
        ("--epochs", 10**12, "epochs: "),
        ("--fine-tune", 10**12, "fine_tune: "),
        ("--rounds", 10**30, "rounds: "),
        ("--batch-size", 10**30, "batch_size: "),
        ("--strategy", "fedprox:mu=1e300", "mu: "),
        ("--model", "mlp:1000000000", "The limit is 16 layers of 9,999 units"),
        ("--model", "mlp:9999,9999,9999,9999", "more than the limit of 225,000,000"),
    ],
)
def test_an_extreme_setting_is_named(run, init, option, value, cause):
    status, said = run(*init, option, value)
    assert status == 1
    assert cause in said


def check_a_site(run, *init):
    assert run(*init)[0] == 0
    shutil.copy("federation.toml", "a")
    return run("check", "a", "--wait", 0)[1]


def test_a_model_beyond_memory_is_refused_before_it_is_built(run, init, monkeypatch):
    monkeypatch.setattr("mpcfed.learning.plans.plan.free_memory", lambda: 2e9)
    said = check_a_site(run, *init, "--model", "mlp:9999,9999")
    assert "takes about 3.6 GB of memory, and 2.0 GB are free" in said
    options = "--label", "ill", "--sites", 3, "--model", "mlp:5000,5000", "--out", "out"
    assert "at 3 sites takes about 2.7 GB" in run("simulate", "patients.csv", *options)[1]


def test_torch_s_own_lack_of_memory_is_no_traceback(run, monkeypatch):
    import torch

    monkeypatch.setattr(Folder, "load", lambda _: torch.empty(2**60, dtype=torch.uint8))
    assert run("peer", "a") == (1, "error: this machine has too little memory for the job\n")


def write_doses(size):
    draw = np.random.default_rng(0)
    columns = {"age": draw.normal(60, 9, 90).round(), "dose": draw.uniform(1, 2, 90) * size}
    Path("patients.csv").write_bytes(as_csv(columns | {"ill": ["no", "yes"] * 45}))


@pytest.mark.parametrize(("size", "fault"), [(1e25, "large"), (-8e307, "large"), (1e-25, "small")])
def test_a_column_that_no_sum_can_hold_is_named(run, size, fault):
    write_doses(size)
    status, said = run("stats", "patients.csv", "--sites", 3)
    assert status == 1
    assert f"column 'dose' are too {fault}" in said


def test_check_finds_a_column_that_is_too_large(run, init):
    write_doses(1e25)
    assert "column 'dose' are too large" in check_a_site(run, *init)


@pytest.mark.parametrize("size", [1e20, 1e-18])
def test_a_column_that_fits_is_not_refused(run, size):
    write_doses(size)
    assert run("stats", "patients.csv", "--sites", 3)[0] == 0


@pytest.mark.parametrize("command", ["coordinator", "simulate"])
def test_too_few_open_files_are_named(tmp_path, patients, monkeypatch, command):
    monkeypatch.setattr("tests.helpers.MPCFED", ["sh", "-c", 'ulimit -n 24; "$@"', "sh", *MPCFED])
    arguments = patients, "--label", "ill", "--sites", 3, "--out", tmp_path / "out"
    if command == "coordinator":
        arguments = library_folders(tmp_path)[-1:]
    assert "ulimit -n" in mpcfed(command, *arguments, check=False).stderr


def test_only_an_error_that_may_pass_has_the_retry_status(run, tmp_path):
    hub = library_folders(tmp_path)[-1]
    host, port = Folder.load(hub).settings.listen.split(":")
    with socket.create_server((host, int(port))):
        status, said = run("coordinator", hub, "--retry-status", 75)
        assert (status, "the port is in use" in said) == (75, True)
        assert run("coordinator", hub)[0] == 1
    (hub / "state.sqlite").write_bytes(b"?" * 1000)
    status, said = run("coordinator", hub, "--retry-status", 75)
    assert (status, "is damaged" in said) == (1, True)


@pytest.mark.parametrize("content", ["", "[]", '{"condition": "running"}'])
def test_a_damaged_status_is_named(run, tmp_path, content):
    folder = library_folders(tmp_path)[0]
    (folder / "status.json").write_text(content)
    assert "status.json is damaged" in run("status", folder)[1]
