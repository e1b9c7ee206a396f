"""Tests whether a study's central, federated and private models rely on the same columns."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import combinations

import numpy as np
from scipy.stats import spearmanr

from mpcfed.learning.explain.explainer import Explainer
from mpcfed.learning.explain.results import MOST_SHOWN, Importance, effect_text
from mpcfed.report.explanations import CAUTION
from mpcfed.report.figures import BLUE, INK, RED
from mpcfed.report.findings import not_measured
from mpcfed.report.page import Block, Conclusion, FigureTable
from mpcfed.report.parts import dot_tracks
from mpcfed.report.subjects import Subject, distinct, noiseless_twins, subjects_of
from mpcfed.report.wording import counted
from mpcfed.study.results import Method, Study, spread
from mpcfed.tables.table import Table

QUESTION = "Do the models rely on the same columns?"
ROWS, MOST_CASES, MOST_REPEATS = 300, 24, 5


def agreement(study: Study, table: Table) -> tuple[Conclusion, list[Block]]:
    """Compare the models' importances, and return the conclusion and the blocks that show it.

    Every model explains the same rows against the same background, both taken from the table.
    """
    rows = table.take(np.sort(np.random.default_rng(0).permutation(len(table))[:ROWS]))

    @cache
    def importance(key: str) -> Importance:
        return Explainer(study.runs.model_path(key), rows).importance(rows)

    def correlation(case: Subject, other: Subject, method: Method) -> float | None:
        return mean_correlation(case.paired_keys(other, method)[:MOST_REPEATS])

    def mean_correlation(pairs: Iterable[tuple[str, str]]) -> float | None:
        found = spread(_rank_correlation(importance(a), importance(b)) for a, b in pairs)
        return found.mean if found else None

    subjects = subjects_of(study)
    twin = noiseless_twins(subjects)
    every = [case for case in distinct(subjects) if case in twin or case.keys("central")]
    if not (cases := every[:MOST_CASES]):
        return _finding({}), []
    central = {case: correlation(case, case, "central") for case in cases}
    noiseless = {c: correlation(c, twin[c], "federated") for c in cases if c in twin}
    yardstick = mean_correlation(combinations(_first_keys(cases[0].keys("central")), 2))
    lines = [(c.full_name, _text(central[c]), _text(noiseless.get(c))) for c in cases]
    caption = (
        f"Spearman's correlation between two models' importances, on {counted(len(rows), 'row')}:"
        f" the mean over up to {MOST_REPEATS} repeats. 1 is the same order of the columns."
    )
    if yardstick is not None:
        caption += f" Between the repeats of one central model it is {_text(yardstick)}."
    caption += f" Only the first {MOST_CASES} cases are shown." * (len(every) > MOST_CASES)
    heading = ["Case", "With the central model", "With itself without noise"]
    ranks = FigureTable(heading, lines, caption, title="Rank correlation of importances")
    models = {name: (shade, importance(key)) for name, shade, key in _examples(cases)}
    return _finding(central), [_side_by_side(models), ranks, CAUTION]


def _first_keys(keys: dict[int, str]) -> list[str]:
    return list(keys.values())[:MOST_REPEATS]


def _rank_correlation(a: Importance, b: Importance) -> float | None:
    sizes = np.array([(size, b.importance[name]) for name, size in a.importance.items()]).T
    return float(spearmanr(*sizes).statistic) if np.ptp(sizes, axis=1).all() else None


def _finding(central: dict[Subject, float | None]) -> Conclusion:
    found = []
    for private, words in (False, "without noise"), (True, "with noise"):
        values = [r for c, r in central.items() if r is not None and private == bool(c.epsilon)]
        if values:
            ends = dict.fromkeys(_text(pick(values)) for pick in (min, max))
            found.append(f"{' to '.join(ends)} {words}")
    if not found:
        return not_measured(QUESTION, "Add “central” to the study's methods.")
    detail = "The rank correlation of the columns' importances with the central model's."
    return Conclusion(QUESTION, ", ".join(found), f"{detail} 1 is the same order, and 0 is chance.")


def _examples(cases: Sequence[Subject]) -> Iterator[tuple[str, str, str]]:
    """Yield a name, a colour and a key for one model of each kind.

    Of the private models, it takes the one with the middle epsilon.
    """
    exact = [case for case in cases if case.epsilon is None]
    private = sorted((case for case in cases if case.epsilon), key=lambda case: case.stated_epsilon)
    for key in _first_keys(cases[0].keys("central"))[:1]:
        yield "central", INK, key
    for shade, candidates in (BLUE, exact), (RED, private[len(private) // 2 :]):
        if candidates:
            yield candidates[0].full_name, shade, _first_keys(candidates[0].keys())[0]


def _side_by_side(models: dict[str, tuple[str, Importance]]) -> FigureTable:
    first = next(iter(models.values()))[1]
    columns, scale = list(first.importance)[:MOST_SHOWN], first.probability
    lines = [
        (column, *(effect_text(m.importance[column], scale, "") for _, m in models.values()))
        for column in columns
    ]
    dots = [[(m.importance[c], 0.0, shade) for shade, m in models.values()] for c in columns]
    unit = ", in percentage points" * first.probability
    return FigureTable(
        ["Column", *models],
        lines,
        f"How far each column moves {first.subject} on average{unit}, in the first repeat.",
        dot_tracks(dots)[0],
        legend=[(name, shade) for name, (shade, _) in models.items()],
        title="The columns that count most",
    )


def _text(correlation: float | None) -> str:
    return "-" if correlation is None else f"{correlation:.2f}"
