"""Runs a whole federation on this machine: a real process for each site and the coordinator."""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpcfed.analysis.scores import Scores
from mpcfed.errors import InputError, RunError
from mpcfed.federation.configuration import COORDINATOR
from mpcfed.federation.files import write_files
from mpcfed.federation.resources import files_for_links, require_open_files
from mpcfed.learning.record import Record, merge, record_path
from mpcfed.simulation.attack import Attack
from mpcfed.simulation.executor import Order, Payload, open_executor

Figures = dict[str, Any]  # as the commands print them with --json


class SiteOrder(Order):
    """Take part in the run as one site."""

    function = "mpcfed.simulation.workers:run_site"
    folder: Path
    protocol: str
    all_sites: list[Path]  # their folders if the baselines are wanted, and otherwise empty
    attack: Attack | None = None


class CoordinatorOrder(Order):
    """Coordinate the run."""

    function = "mpcfed.simulation.workers:run_coordinator"
    folder: Path


class RoundEnded(Payload):
    """A site has ended a round of training."""

    round: int
    figures: Figures


class SiteFinished(Payload):
    """A site has saved its model and its record."""

    summary: Figures


class BaselinesScored(Payload):
    """A site has trained without the others. The first site also trains on the rows of all."""

    alone: Scores  # on the held-out rows of all sites
    on_own_rows: Scores
    central: Scores | None = None


class CoordinatorFinished(Payload):
    """The coordinator has ended, and this is all that it received."""

    messages: dict[str, int]  # by kind
    bytes: int


@dataclass(frozen=True)
class Simulation:
    """The results of a finished simulation."""

    summary: Figures
    coordinator: Figures  # what it received
    record: Record

    @property
    def alone(self) -> dict[str, Figures]:
        """Each site's metrics without the others, if they were asked for."""
        return {name: scores.metrics for name, scores in self.record.alone.items()}


def simulate(
    prepare: Callable[[Path], dict[str, Path]],
    protocol: str,
    out: Path,
    on_round: Callable[[Figures], None],
    *,
    private: bool = False,
    compare_alone: bool = False,
    attack: Attack | None = None,
) -> Simulation:
    """Run the federation whose folders `prepare` writes, and keep its model and record in `out`.

    The folders hold keys and rows, so they are removed when the run ends.
    `compare_alone` adds the baselines to the record: each site alone, and central training.
    """
    _require_folder(out)
    modules = ["mpcfed.simulation.workers"] + ["mpcfed.learning.private.training"] * private
    modules += ["mpcfed.learning.local.baselines"] * compare_alone
    with open_executor(*modules) as executor:
        folders = prepare(executor.scratch)
        require_open_files(files_for_links(len(folders)))  # what the neediest process takes
        orders: dict[str, Order] = {COORDINATOR: CoordinatorOrder(folder=folders.pop(COORDINATOR))}
        all_sites = list(folders.values()) if compare_alone else []
        for name, folder in folders.items():
            orders[name] = SiteOrder(
                folder=folder, protocol=protocol, all_sites=all_sites, attack=attack
            )
        summaries, baselines, seen, reached = {}, {}, {}, 0
        for name, event in executor.run_together(orders):
            match event:
                case RoundEnded() if event.round > reached:
                    reached = event.round
                    on_round(event.figures)
                case SiteFinished():
                    summaries[name] = event.summary
                case BaselinesScored():
                    baselines[name] = event
                case CoordinatorFinished():
                    seen = event.model_dump()
        if len({summary["model_digest"] for summary in summaries.values()}) != 1:
            raise RunError("the sites ended with different models")
        in_order = [summaries[name] for name in sorted(summaries)]
        record = merge([Record.read(Path(summary["record"])) for summary in in_order])
        record.protocol, record.attack = protocol, str(attack) if attack else None
        for site in record.sites:
            if scores := baselines.get(site.name):
                record.alone[site.name], site.alone = scores.alone, scores.on_own_rows
                record.central = record.central or scores.central
        summary = in_order[0] | {"epsilon": record.epsilon} | _keep(in_order, record, out)
    if private and not summary["noised"]:
        summary["not_released"] = ["metrics"]  # by a real run
    return Simulation(summary, seen, record)


def _require_folder(out: Path) -> None:
    """Check the folder before the run, so that no training is lost to a wrong path."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"cannot write to the folder {out}: {error.strerror}") from None


def _keep(summaries: list[Figures], record: Record, out: Path) -> Figures:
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
    kept: Figures = {"model": str(paths[""]), "record": str(record_path(paths[""]))}
    if tuned:
        kept["fine_tuned"] = {n: own | {"model": str(paths[f".{n}"])} for n, own in tuned.items()}
    return kept


def _is_free(path: Path, model: Path, record: Record) -> bool:
    """Return whether the path holds nothing, or the record of an earlier, identical run."""
    try:
        return not path.exists() or (
            model.exists() and _without_timings(Record.read(path)) == _without_timings(record)
        )
    except InputError:
        return False


def _without_timings(record: Record) -> Figures:
    return record.model_dump(exclude={"rounds"})
