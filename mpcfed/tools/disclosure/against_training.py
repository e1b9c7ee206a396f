"""A curious site's attempts on what training and `evaluate` open: scores, and a model's updates.

The audit imports no torch, so the model here is a logistic one in NumPy. The screening, the inputs
and the scoring are those that training uses.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mpcfed.analysis.evaluation.scoring import by_group, evaluate
from mpcfed.analysis.metrics import Scoring
from mpcfed.analysis.outcomes import Outcomes
from mpcfed.analysis.procedures import Release, as_script
from mpcfed.analysis.scores import Metrics
from mpcfed.analysis.screening import Screening
from mpcfed.jobs.script import MixedScript, Scripted
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.state import Arrays
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tools.disclosure.trial import Attempt
from mpcfed.tools.disclosure.watching import watch

_SITES, _PATIENTS = 3, 40  # at each site
_STEP, _STEPS = 1 / 8, 128  # of log-odds, at which a curve can be cut


def _made_up_scores() -> tuple[np.ndarray, np.ndarray, list[Outcomes]]:
    """Return each site's patients' diagnoses and log-odds, and their outcomes."""
    draw = np.random.default_rng(0)
    ill = draw.integers(2, size=(_SITES, _PATIENTS))
    scores = draw.normal(2 * ill - 1, 1.5)
    logits = np.stack([np.zeros_like(scores), scores], axis=-1)
    return (
        ill,
        scores,
        list(map(partial(Outcomes.of, 2, np.ones(_PATIENTS)), logits, ill, strict=True)),
    )


def _reads_a_diagnosis_from_the_groups(rule: Rule) -> bool:
    """Subtract the groups' events from those of all rows, which leaves one patient's."""
    ill, _, outcomes = _made_up_scores()
    groups = np.tile(np.arange(_PATIENTS) % 2, (_SITES, 1))
    groups[-1, -1] = 2

    def script(own: Outcomes, own_groups: np.ndarray) -> MixedScript[list[Metrics]]:
        whole = yield from evaluate(own, rule)
        return [whole["metrics"], *(yield from by_group(own, own_groups, 3, rule, are_sites=False))]

    whole, *parts = watch(
        [Scripted(script(*own)) for own in zip(outcomes, groups, strict=True)]
    ).answer
    rest = [whole[name] - sum(each[name] or 0 for each in parts) for name in ("rows", "events")]
    return rest == [1, ill[-1, -1]]


def _reads_a_diagnosis_from_the_scoring(rule: Rule) -> bool:
    """Work out others' scores from their inputs, and look for a range that has only one class.

    A range with one patient of the other sites shows both that they are there and their diagnosis.
    """
    ill, scores, outcomes = _made_up_scores()
    view = watch([Scripted(as_script(Scoring(each, rule).next_stage, dict)) for each in outcomes])
    ((ranges,),) = view.named("ranges")
    starts = np.flatnonzero(ranges.any(axis=1))
    steps = (np.ceil(scores / _STEP) + _STEPS // 2 - 1).clip(0, _STEPS - 1)
    places = starts[np.searchsorted(starts, steps, side="right") - 1]
    others = ranges.copy()
    np.subtract.at(others, (places[0], ill[0]), 1)
    counts = others[places[1:]]
    is_certain = (counts > 0).sum(axis=-1) == 1
    return bool(is_certain.any() and (counts.argmax(axis=-1) == ill[1:])[is_certain].all())


@dataclass(repr=False)
class _FirstRound:
    """The statistics before training, and then the sum of a logistic model's first gradients."""

    screening: Screening

    def __call__(self, known: Arrays) -> Release | None:
        if "update" in known:
            return None
        if stage := self.screening.next_stage(known):
            return stage
        rows = self.screening.rows(known)
        inputs = self.screening.preprocessing(known).features(rows)
        return Release("training", {"update": (np.asarray(rows.labels) - 0.5) @ inputs})


def _one_patients_flag(is_category: bool, is_ill: bool) -> tuple[Schema, Iterator[Rows]]:
    """Make up sites at which one patient, at the last site, has a flag that nobody else has."""
    count = _SITES * _PATIENTS
    ill, flag = np.arange(count) % 2, np.arange(count) == count - 2 + is_ill
    ages = np.random.default_rng(0).normal(50 + 5 * ill, 9)
    label = {"name": "ill", "kind": "binary", "classes": ["no", "yes"]}
    schema = Schema.model_validate({"numbers": ["age", "flag"], "label": label})
    rows = Rows(np.column_stack([ages, flag]), np.zeros((count, 0), np.int32), ill)
    if is_category:
        columns = {"numbers": ("age",), "categories": {"ward": ("east", "west", "rare")}}
        wards = np.where(flag, 2, np.arange(count) // 2 % 2).astype(np.int32)
        schema = schema.model_copy(update=columns)
        rows = replace(rows, numbers=ages[:, None], categories=wards[:, None])
    return schema, map(rows.take, np.split(np.arange(count), _SITES))


def _reads_a_diagnosis_from_a_weight(is_category: bool, rule: Rule) -> bool:
    """Take the sign of the flag's update for the diagnosis, whichever the patient has."""

    def guess(is_ill: bool) -> float:
        schema, sites = _one_patients_flag(is_category, is_ill)
        view = watch(
            [
                Scripted(as_script(_FirstRound(Screening(schema, rows, rule)), dict))
                for rows in sites
            ]
        )
        return float(np.sign(view.named("update")[0][-1]))

    return guess(is_ill=True) > 0 > guess(is_ill=False)


def _reads_a_third_value(rule: Rule) -> bool:
    """One patient has stage 2 at a site where all others have 0. Elsewhere they have 0 or 1."""
    rows = np.arange(_SITES * _PATIENTS)
    stages = np.where(rows < 2 * _PATIENTS, rows % 2, 2 * (rows == rows[-1]))
    label = {"name": "ill", "kind": "binary", "classes": ["no", "yes"]}
    schema = Schema.model_validate({"numbers": ["age", "stage"], "label": label})
    numbers = np.column_stack([30.0 + rows % 41, stages])
    table = Rows(numbers, np.zeros((len(rows), 0), np.int32), rows // 2 % 2)
    sites = [Screening(schema, table.take(own), rule) for own in np.split(rows, _SITES)]
    view = watch([Scripted(as_script(site.next_stage, dict)) for site in sites])
    count, total, squares = (view.named(name)[0][1] for name in ("count", "total", "squares"))
    return bool(count and round(squares + total**2 / count - total) == 2)


def _weight_of(what: str, finds: Callable[[Rule], bool]) -> Attempt:
    return Attempt(f"the weight of {what} that one patient has, for their diagnosis", finds)


ATTEMPTS = [
    Attempt(
        "the groups of an evaluation, for the patient left over", _reads_a_diagnosis_from_the_groups
    ),
    Attempt(
        "the one scoring, for a held-out patient's diagnosis", _reads_a_diagnosis_from_the_scoring
    ),
    Attempt("a rare third value, from the statistics before training", _reads_a_third_value),
    _weight_of("a 0/1 column", partial(_reads_a_diagnosis_from_a_weight, False)),
    _weight_of("a category", partial(_reads_a_diagnosis_from_a_weight, True)),
]
