"""Runs a whole federation on this machine: a real process for each site and the coordinator."""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mpcfed.errors import InputError, RunError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.files import write_files
from mpcfed.learning.record import Record, Scores, merge, record_path
from mpcfed.tools.loopback import COORDINATOR_WORKER
from mpcfed.tools.processes import Event, Processes
from mpcfed.tools.scratch import scratch_folder

SITE_WORKER = "mpcfed.tools.workers:run_site"


@dataclass(frozen=True)
class Simulation:
    summary: Event
    coordinator: Event  # what it received
    record: Record

    @property
    def alone(self) -> dict[str, Event]:
        """Each site's metrics without the others, if they were asked for."""
        return {name: scores.metrics for name, scores in self.record.alone.items()}


def simulate(
    prepare: Callable[[Path], dict[str, Path]],
    protocol: str,
    out: Path,
    on_round: Callable[[Event], None],
    *,
    private: bool = False,
    compare_alone: bool = False,
) -> Simulation:
    """`prepare` writes the folders. They hold keys and rows, so they go when the run ends.

    `compare_alone` adds the baselines to the record: each site alone, and central training.
    """
    _require_folder(out)
    worker = f"{SITE_WORKER}:mpcfed.learning.privacy.job" if private else SITE_WORKER
    with (
        scratch_folder() as root,
        Processes(sites=worker, coordinator=COORDINATOR_WORKER) as processes,
    ):
        folders = {name: str(path) for name, path in prepare(root).items()}
        hub = {"folder": folders.pop(COORDINATOR), "durable": False}
        processes.start("coordinator", {COORDINATOR: hub})
        common = {"protocol": protocol, "judges": list(folders.values()) if compare_alone else []}
        processes.start(
            "sites", {name: {"folder": path} | common for name, path in folders.items()}
        )
        summaries, alone, central, seen, reached = {}, {}, None, {}, 0
        for name, event in processes.events():
            if name == COORDINATOR:
                seen = {key: event[key] for key in ("messages", "bytes")}
            elif "alone" in event:
                alone[name] = Scores(**event["alone"])
            elif "central" in event:
                central = Scores(**event["central"])
            elif "model" in event:
                summaries[name] = event
            elif event["round"] > reached:
                reached = event["round"]
                on_round(event)
        if len({summary["model_digest"] for summary in summaries.values()}) != 1:
            raise RunError("the sites ended with different models")
        in_order = [summaries[name] for name in sorted(summaries)]
        record = merge([Record.read(Path(summary["record"])) for summary in in_order])
        record.protocol, record.central = protocol, central
        record.alone = dict(sorted(alone.items()))
        summary = in_order[0] | {"epsilon": record.epsilon} | _keep(in_order, record, out)
    if private:
        summary["not_released"] = ["metrics"]  # by a real run
    return Simulation(summary, seen, record)


def _require_folder(out: Path) -> None:
    """Before the run, so that no training is lost to a wrong path."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"cannot write to the folder {out}: {error.strerror}") from None


def _keep(summaries: list[Event], record: Record, out: Path) -> Event:
    """Save the files as model.*, or under a number if another run's files have those names."""
    tuned = {name: own for each in summaries for name, own in each.get("fine_tuned", {}).items()}
    sources = {"": summaries[0]} | {f".{name}": own for name, own in tuned.items()}
    models = {tail: Path(source["model"]).read_bytes() for tail, source in sources.items()}
    for stem in itertools.chain(["model"], (f"model-{n}" for n in itertools.count(2))):
        paths = {tail: out.absolute() / f"{stem}{tail}.safetensors" for tail in models}
        if _is_free(record_path(paths[""]), paths[""], record) and all(
            not path.exists() or path.read_bytes() == models[tail] for tail, path in paths.items()
        ):
            break
    files = {path: models[tail] for tail, path in paths.items()}
    write_files(files | {record_path(paths[""]): record.model_dump_json().encode()}, replace=True)
    kept: Event = {"model": str(paths[""]), "record": str(record_path(paths[""]))}
    if tuned:
        kept["fine_tuned"] = {n: own | {"model": str(paths[f".{n}"])} for n, own in tuned.items()}
    return kept


def _is_free(path: Path, model: Path, record: Record) -> bool:
    """Whether it holds nothing, or the record of the same run made again."""
    try:
        return not path.exists() or (model.exists() and _gist(Record.read(path)) == _gist(record))
    except InputError:
        return False


def _gist(record: Record) -> Event:
    return record.model_dump(exclude={"rounds"})  # which have timings
