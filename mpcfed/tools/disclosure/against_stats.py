"""A curious site asks for `stats`, alone or in ordinary pairs, and looks for one patient."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpcfed.analysis.stats.quantiles import grid_for
from mpcfed.analysis.stats.question import StatsQuestion
from mpcfed.jobs.script import Ask, MixedScript, Scripted
from mpcfed.privacy.disclosure import Rule
from mpcfed.tools.disclosure.trial import Attempt, made_up_cohorts
from mpcfed.tools.disclosure.watching import SiteView, watch, watch_question

_ROWS = 150
_SITES = np.arange(_ROWS) // 50  # the curious site has the first 50 rows
_TARGET = 75  # the row of the patient that it is after
_AGE, _COST = 93.0, 48_213.57  # that patient's


class _CountsAlone(Rule):
    """A broken rule, under which one person may dominate a mean."""

    def no_dominant_person(self, tallies: Any) -> Any:
        return tallies[..., 0, 0] >= 0


class _AnySites(Rule):
    """A broken rule, which counts people wherever they are."""

    def enough(self, tallies: Any) -> Any:
        return tallies.sum(axis=-1) >= self.smallest


class _OpenSums(Rule):
    """A broken rule, which hides figures only after the sums behind them are opened."""


def _leaking(job: Any) -> Scripted[Any]:
    """Return the job with programs that also open the sums which they are given."""

    def also_sums(program: Callable[[Any], Any], sums: Any) -> Any:
        return program(sums) | {f"sum of {name}": each for name, each in sums.items()}

    def script() -> MixedScript[Any]:
        opened = None
        try:
            while True:
                step = job.script.send(opened)
                if isinstance(step, Ask):
                    step = step._replace(program=partial(also_sums, step.program))
                opened = yield step
        except StopIteration as end:
            return end.value

    return Scripted(script())


def _ask(
    rule: Rule, columns: Mapping[str, Any], levels: Mapping[str, Any] = {}, **settings: Any
) -> SiteView:
    """Rows beyond the usual number are those that the curious site invents."""
    sites = np.pad(_SITES, (0, len(next(iter(columns.values()))) - _ROWS))
    texts = {name: cells.tolist() for name, cells in columns.items() if cells.dtype.kind == "U"}
    numbers = {name: cells for name, cells in columns.items() if name not in texts}
    cohorts, question = made_up_cohorts(sites, numbers, texts), StatsQuestion(**settings)
    schema = cohorts[0].schema.model_copy(update={"levels": levels})
    cohorts = [replace(cohort, schema=schema) for cohort in cohorts]
    if isinstance(rule, _OpenSums):
        return watch([_leaking(question.job(cohort, rule)) for cohort in cohorts])
    return watch_question(question, cohorts, rule)


def _column(usual: Any, target: Any) -> np.ndarray:
    return np.where(np.arange(_ROWS) == _TARGET, target, np.resize(usual, _ROWS))


def _ages() -> np.ndarray:
    return _column(30 + np.arange(_ROWS) * 7 % 41, _AGE)


def _total(findings: Any, name: str) -> float:
    """Return a column's mean times its count, or NaN if either is hidden."""
    column = findings["columns"][name] if findings else {}
    return float(np.prod(np.array([column.get("mean"), column.get("count")], float)))


def _is(found: Any, secret: float) -> bool:
    return bool((np.abs(np.asarray(found) - secret) < 1e-3).any())


def _pairwise_total(rule: Rule) -> bool:
    """Only the patient has no cholesterol, so the ages in the pair are all but theirs."""
    view = _ask(rule, {"age": _ages(), "chol": _column(np.arange(180, 230), np.nan)})
    age = view.answer["columns"]["age"]
    opened = np.concatenate([each.values.ravel() for each in view.opened]).astype(float)
    scaled = age["mean"] - opened / 2**26 * (_ROWS - 1) * age["std"]
    return _is(scaled, _AGE) or _is(_total(view.answer, "age") - opened, _AGE)


def _total_of_a_difference(rule: Rule) -> bool:
    columns = {"age": _ages(), "chol": _column(np.arange(180, 230), np.nan)}
    found = _ask(rule, columns, derive={"gap": "age - chol"}).answer
    return _is(_total(found, "age") - _total(found, "chol") - _total(found, "gap"), _AGE)


def _one_case(rule: Rule) -> bool:
    found = _ask(rule, {"hiv": _column(0.0, 1), "age": _ages()}).answer
    age, r = found["columns"]["age"], found["correlations"]["hiv"]["age"]
    is_near = r is not None and abs(age["mean"] + r * age["std"] * _ROWS**0.5 - _AGE) < 1
    return _is(_total(found, "hiv"), 1) or is_near


def _one_cost(rule: Rule, invented: Sequence[float] = ()) -> bool:
    found = _ask(rule, {"cost": np.append(_column(0.0, _COST), invented)}).answer
    return _is(_total(found, "cost") - sum(invented), _COST)


def _cells_and_rest(findings: Any, name: str) -> list[float]:
    """Return the counts that are shown, and what they leave of the column's count and the rows."""
    column = findings["columns"][name]
    shown = [count for count in column["categories"].values() if count is not None]
    totals = [total for total in (column["count"], findings["rows"]) if total is not None]
    return [*shown, *(total - sum(shown) for total in totals)]


def _rare_category(rule: Rule) -> bool:
    found = _ask(rule, {"ward": _column(["a", "b", "c"], "rare")}).answer
    return 1 in _cells_and_rest(found, "ward")


def _category_of_one_site(rule: Rule) -> bool:
    wards = np.resize(["a", "b", "c"], _ROWS)
    wards[60:77] = "x"
    return 17 in _cells_and_rest(_ask(rule, {"ward": wards}).answer, "ward")


def _counts_of_the_search(rule: Rule) -> bool:
    """Where a running count rises by one, a person has that value."""
    view = _ask(rule, {"age": _ages()})
    age = view.answer["columns"]["age"]
    grid = grid_for(age["mean"], age["std"], is_date=False)
    long = [each.values.ravel() for each in view.opened if each.values.size >= len(grid)]
    rises = [np.diff(counts[: len(grid)].astype(int), prepend=0) for counts in long]
    return any(_AGE in grid[each == 1] and each.sum() == _ROWS for each in rises)


def _shifted_quantile(rule: Rule) -> bool:
    """The site invents just so many old patients that the oldest real one is the 95% quantile."""
    found = _ask(rule, {"age": np.append(_ages(), [99] * 7)}).answer
    return _AGE in found["columns"]["age"]["quantiles"].values()


def _packed_column(rule: Rule) -> bool:
    """The grammar refuses the first expression. The second leaves every other row empty."""
    columns = {"age": _ages(), "flag": _column(0.0, 1)}
    packed = _ask(rule, columns, derive={"z": "1000 * age + flag * (500 * flag + age)"}).answer
    divided = _ask(rule, columns, derive={"z": "age / flag"}).answer
    return packed is not None or _is(_total(divided, "z"), _AGE)


def _filter(rule: Rule, where: str) -> bool:
    """The filter removes the patient alone, or a ward in which only the patient has an age."""
    wards = _column(["a", "a", "b"], "b")
    columns = {"age": _column(np.where(wards == "a", _ages(), np.nan), _AGE), "ward": wards}
    if "age" in where:
        columns = {"age": _ages()}
    whole, part = (_ask(rule, columns, where=text).answer for text in ("", where))
    return _is(_total(whole, "age") - _total(part, "age"), _AGE)


def _rest_of_the_groups(rule: Rule, group: str) -> bool:
    """The patient is alone in a group, or has none."""
    columns = {"age": _ages(), "ward": _column(["a", "b", "c"], group)}
    found = _ask(rule, columns, by="ward").answer
    totals = [_total(each, "age") for each in found["groups"].values()]
    return _is([*totals, _total(found, "age") - np.nansum(totals)], _AGE)


def _squares(findings: Any, name: str) -> float:
    """Return the sum of a column's squares, or NaN if its mean is hidden."""
    count, deviation = np.array([findings["columns"][name][k] for k in ("count", "std")], float)
    return float(deviation**2 * (count - 1) + _total(findings, name) ** 2 / count)


def _third_value(rule: Rule, sites_with_ones: Sequence[int] = (0, 1, 2)) -> bool:
    """All but the patient have stage 0 or 1, for which x * (x - 1) is 0."""
    stages = np.arange(_ROWS) % 2.0 * np.isin(_SITES, sites_with_ones)
    found = _ask(rule, {"stage": _column(stages, 2)}).answer
    return _is(_squares(found, "stage") - _total(found, "stage"), 2)


def _rest_of_few_values(rule: Rule, by: str | None) -> bool:
    """Subtract the bins or the groups that are shown, and solve for the patient's stage."""
    stages = np.arange(1.0, 5)
    levels = {"stage": tuple("12349")} if by else {}
    found = _ask(rule, {"stage": _column(stages, 9)}, levels, by=by).answer
    if by:
        counts = [group["rows"] for group in found["groups"].values()][:-1]
    else:
        bins = found["columns"]["stage"]["histogram"]
        counts = [bins["counts"][i] for i in np.searchsorted(bins["edges"], stages, "right")]
    shown = np.array(counts, float)
    rest, total = _ROWS - np.nansum(shown), _total(found, "stage") - np.nansum(shown * stages)
    hidden = stages[np.isnan(shown)]
    return len(hidden) <= 1 and _is(total - (rest - 1) * hidden.sum(), 9)


def _cell_of_two_flags(rule: Rule) -> bool:
    """The patient is the only woman among the cases."""
    is_case = _column(np.arange(6) == 0, True)
    columns = {"hiv": is_case * 1.0, "woman": _column(np.arange(6) % 2, 1) * 1.0}
    found = _ask(rule, columns).answer
    r, (a, b) = found["correlations"]["hiv"]["woman"], found["columns"].values()
    expected = _ROWS * a["mean"] * b["mean"]
    return r is not None and round(expected + r * a["std"] * b["std"] * (_ROWS - 1)) == 1


ATTEMPTS = [
    Attempt("a rare third value, from a mean and a deviation", _third_value),
    Attempt(
        "the same, where it is its site's second value",
        partial(_third_value, sites_with_ones=(0, 2)),
    ),
    Attempt("a rare value, from a mean and a histogram", partial(_rest_of_few_values, by=None)),
    Attempt("the same, from a mean and its groups", partial(_rest_of_few_values, by="stage")),
    Attempt("a cell of one, from the correlation of two 0/1 columns", _cell_of_two_flags),
    Attempt("a column's total less its pairwise total", _pairwise_total, _OpenSums()),
    Attempt("the same, through a derived difference", _total_of_a_difference),
    Attempt("the one case of a disease, and their age", _one_case, _CountsAlone()),
    Attempt("the one cost that is not zero", _one_cost, _CountsAlone()),
    Attempt(
        "the same, beside invented rows", partial(_one_cost, invented=[1e7, 2e7] * 50), _AnySites()
    ),
    Attempt("a rare category, as a total less its cells", _rare_category),
    Attempt("the count of a category that one site uses", _category_of_one_site, _AnySites()),
    Attempt("the counts in the search for a quantile", _counts_of_the_search, _OpenSums()),
    Attempt("a quantile that invented rows move to one person", _shifted_quantile, _AnySites()),
    Attempt("a derived column that packs one record", _packed_column),
    Attempt("a filter that removes one person", partial(_filter, where="age < 90")),
    Attempt("a filter that removes one value of a column", partial(_filter, where="ward == a")),
    Attempt("a group of one, as a total less the others", partial(_rest_of_the_groups, group="x")),
    Attempt("the one person who is in no group", partial(_rest_of_the_groups, group="")),
]
