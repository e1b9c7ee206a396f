"""Runs a whole federation on this machine: a real process for each site and the coordinator."""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mpcfed.errors import InputError, RunError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.files import replace_file
from mpcfed.tools.loopback import COORDINATOR_WORKER
from mpcfed.tools.processes import Event, Processes

SITE_WORKER = "mpcfed.tools.workers:run_site"


@dataclass(frozen=True)
class Simulation:
    summary: Event
    coordinator: Event  # what it received
    alone: dict[str, Event]  # each site's metrics without the others, if asked for


def simulate(
    prepare: Callable[[Path], dict[str, Path]],
    protocol: str,
    out: Path,
    on_round: Callable[[Event], None],
    *,
    private: bool = False,
    compare_alone: bool = False,
) -> Simulation:
    """`prepare` writes the folders. They hold keys and rows, so they go when the run ends."""
    _require_folder(out)
    worker = f"{SITE_WORKER}:mpcfed.learning.privacy.job" if private else SITE_WORKER
    with (
        tempfile.TemporaryDirectory(prefix="mpcfed-") as root,
        Processes(sites=worker, coordinator=COORDINATOR_WORKER) as processes,
    ):
        folders = {name: str(path) for name, path in prepare(Path(root)).items()}
        processes.start("coordinator", {COORDINATOR: {"folder": folders.pop(COORDINATOR)}})
        common = {"protocol": protocol, "judges": list(folders.values()) if compare_alone else []}
        processes.start(
            "sites", {name: {"folder": path} | common for name, path in folders.items()}
        )
        summaries, alone, seen, reached = [], {}, {}, 0
        for name, event in processes.events():
            if name == COORDINATOR:
                seen = {key: event[key] for key in ("messages", "bytes")}
            elif "alone" in event:
                alone[name] = event["alone"]
            elif "model" in event:
                summaries.append(event)
            elif event["round"] > reached:
                reached = event["round"]
                on_round(event)
        if len({summary["model_digest"] for summary in summaries}) != 1:
            raise RunError("the sites ended with different models")
        model = _keep(Path(summaries[0]["model"]).read_bytes(), out)
    summary = max(summaries, key=lambda summary: summary["epsilon"] or 0) | {"model": str(model)}
    if private:
        summary["not_released"] = ["metrics"]  # by a real run
    return Simulation(summary, seen, dict(sorted(alone.items())))


def _require_folder(out: Path) -> None:
    """Before the run, so that no training is lost to a wrong path."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"cannot write to the folder {out}: {error.strerror}") from None


def _keep(model: bytes, out: Path) -> Path:
    """Save it as model.safetensors, or under a number if another model has that name."""
    names = itertools.chain(["model"], (f"model-{number}" for number in itertools.count(2)))
    paths = (out.absolute() / f"{name}.safetensors" for name in names)
    path = next(path for path in paths if not path.exists() or path.read_bytes() == model)
    replace_file(path, model)
    return path
