"""A study's cases, as its report needs them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mpcfed.analysis.scores import Metrics
from mpcfed.learning.plans.plan import Privacy
from mpcfed.learning.record import Record
from mpcfed.study.results import Experiment, Method, Spread, Study, StudyCase, Value
from mpcfed.study.study_file import UNSET

MOST_DRAWN_REPEATS = 10
_PRIVACY_SETTINGS = {"dp", *Privacy.model_fields}


@dataclass(frozen=True, eq=False)
class Subject:
    """A case that a report covers, because it has a finished federated run."""

    study: Study
    experiment: Experiment
    case: StudyCase

    def name(self, without: Collection[str] = ()) -> str:
        """Name the case by the settings in which its experiment's cases differ."""
        varied = [name for name in self.experiment.varied if name not in without]
        words = [_words(name, self.settings[name]) for name in varied if name in self.settings]
        if "dp" in varied and self.epsilon is None:
            words.append("no noise")
        return ", ".join(words) or "federated"

    @property
    def full_name(self) -> str:
        if not self.experiment.varied:
            return f"“{self.experiment.name}”"
        return f"“{self.name()}”" + f" ({self.heading})" * bool(self.heading)

    @property
    def heading(self) -> str:
        """The name of its experiment, if there are others to tell it from."""
        return self.experiment.name if len(self.study.index.experiments) > 1 else ""

    @cached_property
    def settings(self) -> dict[str, Value]:
        return {name: value for name, value in self.case.settings.items() if value != UNSET}

    def settings_but(self, names: Collection[str]) -> frozenset[tuple[str, Value]]:
        return frozenset(item for item in self.settings.items() if item[0] not in names)

    @cached_property
    def summaries(self) -> dict[Method, dict[str, Spread]]:
        found = {method: self.study.summary(self.case, method) for method in self.case.runs}
        return {method: summary for method, summary in found.items() if summary}

    def figure(self, name: str, method: Method = "federated") -> Spread | None:
        return self.summaries.get(method, {}).get(name)

    @cached_property
    def epsilon(self) -> float | None:
        """The largest epsilon that a repeat has spent, or None if the case has no noise."""
        spent = [result.epsilon for result in self.study.results(self.case)]
        return max((epsilon for epsilon in spent if epsilon is not None), default=None)

    @property
    def stated_epsilon(self) -> float:
        """A private case's target, of which a run spends a little less, or else what it spent."""
        return float(self.settings.get("epsilon") or self.epsilon or 0)

    def keys(self, method: Method = "federated") -> dict[int, str]:
        """Return the keys of the finished runs by seed. A seed fixes the held-out rows."""
        return {self.study.found[key].seed: key for key in self.study.finished(self.case, method)}

    def paired_keys(self, other: Subject, method: Method) -> list[tuple[str, str]]:
        """Return, for each seed, this case's federated run and the other's run by that method."""
        theirs = other.keys(method)
        return [(key, theirs[seed]) for seed, key in self.keys().items() if seed in theirs]

    def pairs(self, other: Subject, method: Method) -> list[tuple[Metrics, Metrics]]:
        """Return the metrics of the runs that `paired_keys` pairs."""
        found = self.study.found
        return [(found[a].metrics, found[b].metrics) for a, b in self.paired_keys(other, method)]

    def record(self, method: Method, seed: int) -> Record | None:
        key = self.keys(method).get(seed)
        return Record.read(self.study.runs.record_path(key)) if key else None

    @cached_property
    def records(self) -> list[Record]:
        """The federated runs' records. To save memory, they lack each site's metrics by round."""
        keys = list(self.keys().values())[:MOST_DRAWN_REPEATS]
        records = [Record.read(self.study.runs.record_path(key)) for key in keys]
        for entry in (entry for record in records for entry in record.rounds):
            entry.site_metrics = {}
        return records


def subjects_of(study: Study) -> list[Subject]:
    """Return the cases to report, each with every baseline that was trained with its settings."""
    runs: dict[frozenset[tuple[str, Value]], dict[Method, list[str]]] = {}
    every = [Subject(study, experiment, case) for experiment, case in study.cases()]
    for subject in every:
        runs.setdefault(subject.settings_but([]), {}).update(subject.case.runs)
    return [
        replace(
            s, case=StudyCase(settings=s.case.settings, runs=runs[s.settings_but([])] | s.case.runs)
        )
        for s in every
        if study.finished(s.case)
    ]


def distinct(subjects: Sequence[Subject]) -> list[Subject]:
    """Keep one of each case that experiments share: the one with the most baselines."""
    fullest: dict[str, Subject] = {}
    for subject in subjects:
        key = subject.case.runs["federated"][0]
        if key not in fullest or len(subject.case.runs) > len(fullest[key].case.runs):
            fullest[key] = subject
    return list(fullest.values())


def noiseless_twins(subjects: Sequence[Subject]) -> dict[Subject, Subject]:
    """Map each private case to the case that differs from it only in having no noise, if any."""
    exact = {s.settings_but(_PRIVACY_SETTINGS): s for s in subjects if s.epsilon is None}
    private = {s: s.settings_but(_PRIVACY_SETTINGS) for s in subjects if s.epsilon is not None}
    return {subject: exact[rest] for subject, rest in private.items() if rest in exact}


def _words(name: str, value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return name if value else f"no {name}"
    return f"{'ε' if name == 'epsilon' else name}\xa0{value:g}"
