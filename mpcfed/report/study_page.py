"""The report of a study."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from operator import attrgetter

from mpcfed.analysis.presentation import epsilon_text
from mpcfed.analysis.scores import Metrics
from mpcfed.errors import InputError
from mpcfed.learning.explain.results import value_text
from mpcfed.report import findings, parts
from mpcfed.report import study_plots as plots
from mpcfed.report.figures import BLUE
from mpcfed.report.measures import Gap, Judge, OwnRows, compare_on_own_rows, site_pairs
from mpcfed.report.page import Block, Conclusion, FigureTable, Mark, Page, Section
from mpcfed.report.parts import METHOD_COLOURS, MOST_UNFOLDED
from mpcfed.report.run_page import EXACT
from mpcfed.report.subjects import Subject, distinct, noiseless_twins, subjects_of
from mpcfed.report.wording import (
    bytes_text,
    counted,
    in_words,
    score_text,
    seconds_text,
)
from mpcfed.simulation.loopback import PLAIN
from mpcfed.study.results import Method, Spread, Study, flat_summary

MOST_PLOTS, MOST_PARTITIONS = 16, 8  # in one section
MOST_LISTED = 200  # the cases in one table
_lead = attrgetter("lead")
_HEADINGS: dict[Method, str] = {"federated": "Federated", "central": "Central", "alone": "Alone"}


def study_page(
    study: Study, compare: Callable[[], tuple[Conclusion, list[Block]]] | None = None
) -> Page:
    """Make a study's page. `compare` finds how far the models rely on the same columns."""
    subjects, table = subjects_of(study), study.index.table
    if not subjects:
        raise InputError(f"the study in {study.runs.folder} has no finished federated run yet")
    judge, cases = Judge.of(subjects[0].records[0]), distinct(subjects)
    experiments = [list(group) for _, group in groupby(subjects, lambda s: s.experiment.name)]
    curves = (plot for each in experiments for plot in plots.learning_curves(each, judge.metric))
    agreement = compare() if compare else None
    own = {case: _on_own_rows(case, judge) for case in cases}
    sections = [
        Section("Scores", _scores(experiments, judge)),
        Section("Learning curves", _limited(curves, plots.SPREAD)),
        Section("The sites", _own_tables(own) + _partitions(cases)),
        Section("Errors", _errors(cases)),
        Section("Privacy", _limited(_privacy(experiments, judge), plots.SPREAD)),
        Section("Explanations", agreement[1] if agreement else []),
        Section("Time and traffic", _costs(experiments)),
    ]
    runs = sum(not result.error for result in study.found.values())
    return Page(
        study.index.title,
        f"A study on {table.name}: {table.rows:,} rows, to predict {table.label}."
        + f" {table.note}" * (not table.synthetic),
        sections,
        f"From {counted(runs, 'run')} of {counted(len(cases), 'case')}, judged by"
        f" {in_words(judge.metric)} on held-out rows from all sites.{_range(cases, judge)}",
        [*_findings(subjects, judge, own), *(agreement[:1] if agreement else [])],
        _notices(study, cases),
        flat_summary(study),
    )


def _range(cases: Sequence[Subject], judge: Judge) -> str:
    scores = {case: score.mean for case in cases if (score := case.figure(judge.metric))}
    if len(scores) < 2:
        return ""
    low, high = (pick(scores, key=scores.__getitem__) for pick in (min, max))
    ends = (f"{score_text(scores[case])} in {case.full_name}" for case in (low, high))
    return f" It goes from {' to '.join(ends)}."


def _findings(
    subjects: Sequence[Subject], judge: Judge, own: Mapping[Subject, OwnRows | None]
) -> Iterator[Conclusion]:
    cases = distinct(subjects)
    # Noise has a question of its own, so it comes into the first two only if every case has it.
    exact = [case for case in cases if case.epsilon is None]

    def gaps(method: Method) -> list[Gap]:
        found = (judge.gap(case.full_name, case.pairs(case, method)) for case in exact or cases)
        return [gap for gap in found if gap]

    advice = "Add “{}” to the study's methods."
    if central := gaps("central"):
        yield findings.against_central(central)
    else:
        yield findings.not_measured(findings.CENTRAL, advice.format("central"))
    if alone := gaps("alone"):
        compared = [each for case in exact or cases if (each := own[case])]
        finding = findings.against_alone(alone, compared, by_site=False)
        most = max(alone, key=_lead)
        case = next(case for case in cases if case.full_name == most.name)
        yield replace(finding, detail=finding.detail + _best_site(case, judge))
    else:
        yield findings.not_measured(findings.ALONE, advice.format("alone"))
    if costs := list(_privacy_costs(subjects, judge)):
        yield findings.privacy_cost(costs)
    elif len(exact) < len(cases):
        yield findings.not_measured(findings.PRIVACY, "Add the same cases with dp = “none”.")
    else:
        yield findings.no_noise(all(case.settings.get("protocol") == PLAIN for case in cases))


def _on_own_rows(case: Subject, judge: Judge) -> OwnRows | None:
    repeats = [
        site_pairs(federated, alone)
        for seed in case.keys("alone")
        if (federated := case.record("federated", seed)) and (alone := case.record("alone", seed))
    ]
    return compare_on_own_rows(case.full_name, judge, repeats)


def _own_tables(own: Mapping[Subject, OwnRows | None]) -> list[Block]:
    tables = (
        parts.own_rows(each, case.full_name, tuned=bool(case.records[0].plan.fine_tune))
        for case, each in own.items()
        if each
    )
    return list(islice(tables, MOST_PARTITIONS))


def _best_site(case: Subject, judge: Judge) -> str:
    """Name the site that does best alone, since the average hides that one may gain nothing."""
    pairs: dict[str, list[tuple[Metrics, Metrics]]] = {}
    for seed, key in case.keys().items():
        record = case.record("alone", seed)
        for site, scores in record.alone.items() if record else ():
            pairs.setdefault(site, []).append((case.study.found[key].metrics, scores.metrics))
    gaps = [gap for site, own in pairs.items() if (gap := judge.gap(site, own))]
    best = min(gaps, key=_lead, default=None)
    return f" The best alone is {best.name}, with {score_text(best.theirs)}." if best else ""


def _privacy_costs(subjects: Sequence[Subject], judge: Judge) -> Iterator[findings.Cost]:
    twin = noiseless_twins(subjects)
    for case in distinct(subjects):
        if case.epsilon is None:
            continue
        if case in twin:
            pairs, against = case.pairs(twin[case], "federated"), "without noise"
        else:
            pairs, against = case.pairs(case, "central"), "for a central model"
        if gap := judge.gap(case.full_name, pairs):
            yield findings.Cost(gap, case.stated_epsilon, against)


def _notices(study: Study, cases: Sequence[Subject]) -> list[str]:
    planned = {key for _, case in study.cases() for keys in case.runs.values() for key in keys}
    failed = sum(bool(result.error) for result in study.found.values())
    notices = [EXACT] if any(case.epsilon is not None for case in cases) else []
    if failed:
        notices.append(f"Left out: {counted(failed, 'run')} that failed. results.csv says why.")
    if missing := len(planned) - len(study.found):
        notices.append(
            f"The study is unfinished: {missing:,} of {len(planned):,} runs are to come."
        )
    return notices


def _scores(experiments: Sequence[Sequence[Subject]], judge: Judge) -> list[Block]:
    blocks: list[Block] = [
        f"The {in_words(judge.metric)}: its mean over the repeats, ± one standard deviation."
        " “Alone” is the average site's own model, on the same rows from all sites."
    ]
    for subjects in experiments:
        listed = subjects[:MOST_LISTED]
        methods = [m for m in _HEADINGS if any(m in subject.summaries for subject in listed)]
        private = any(subject.epsilon is not None for subject in listed)
        lines, dots = [], []
        for subject in listed:
            scores = {method: subject.figure(judge.metric, method) for method in methods}
            cells = [
                *map(_spread_text, scores.values()),
                *[epsilon_text(subject.epsilon)] * private,
            ]
            lines.append([subject.name(), *cells])
            dots.append(
                [(s.mean, s.deviation or 0, METHOD_COLOURS[m]) for m, s in scores.items() if s]
            )
        heading = ["Case", *(_HEADINGS[method] for method in methods), *["ε spent"] * private]
        legend = [(method, METHOD_COLOURS[method]) for method in methods]
        marks, scale = parts.dot_tracks(dots)
        title, caption = subjects[0].heading, _common_settings(subjects)
        blocks.append(
            FigureTable(heading, lines, caption, marks, scale, legend=legend, title=title)
        )
        blocks += islice(plots.trends(subjects, judge.metric), MOST_PLOTS // len(experiments))
    return blocks


def _common_settings(subjects: Sequence[Subject]) -> str:
    first, left_out = subjects[0], len(subjects) - MOST_LISTED
    varied = first.experiment.varied
    common = [f"{name}\xa0=\xa0{v}" for name, v in first.settings.items() if name not in varied]
    repeats = counted(len(first.case.runs["federated"]), "repeat")
    more = f" The CSV file has {counted(left_out, 'more case')}." * (left_out > 0)
    return f"{', '.join([repeats, *common])}.{more}"


def _partitions(cases: Sequence[Subject]) -> list[Block]:
    """Show the first repeat's sites, for each way in which the table was divided."""
    divisions: dict[str, Subject] = {}
    for case in cases:
        settings = {"partition": "balanced"} | case.settings
        how = settings.get("site_column") and f"By {settings['site_column']}"
        divisions.setdefault(
            str(how or f"{settings['sites']} sites, {settings['partition']}"), case
        )
    shown = islice(divisions.items(), MOST_PARTITIONS)
    grids = [grid for title, case in shown for grid in parts.partition(case.records[0], title)]
    return ["How the rows were divided in the first repeat.", *grids]


def _errors(cases: Sequence[Subject]) -> list[Block]:
    case = cases[0]
    record = case.records[0]
    central, alone = (case.record(method, record.plan.seed) for method in ("central", "alone"))
    own = alone.alone.values() if alone else []
    blocks = parts.errors(record, central.scores if central else None, own)
    return blocks and [f"In the first repeat of the first case, {case.full_name}.", *blocks]


def _privacy(experiments: Sequence[Sequence[Subject]], judge: Judge) -> Iterator[Block]:
    metrics = ["auc", "accuracy"] if judge.metric == "auc" else [judge.metric]
    twin = noiseless_twins([subject for subjects in experiments for subject in subjects])
    for subjects in experiments:
        if private := [subject for subject in subjects if subject.epsilon]:
            for metric in metrics:
                yield from plots.against_epsilon(
                    private, [twin[s] for s in private if s in twin], metric
                )
            yield from plots.epsilon_by_round(private)


def _costs(experiments: Sequence[Sequence[Subject]]) -> list[Block]:
    blocks: list[Block] = [
        "Means for a whole federated run, with its scoring. The sites shared one process, so the"
        " time is that of all of them together, and none of it went to a network."
    ]
    for subjects in experiments:
        listed = subjects[:MOST_LISTED]
        names = "rounds", "cpu_s", "sent_bytes_per_site"
        costs = [[s.mean if (s := each.figure(n)) else 0 for n in names] for each in listed]
        lines = [
            (subject.name(), value_text(rounds), seconds_text(time), bytes_text(sent))
            for subject, (rounds, time, sent) in zip(listed, costs, strict=True)
        ]
        most = max(sent for *_, sent in costs) or 1
        marks = [[Mark(0, sent / most, BLUE)] for *_, sent in costs]
        heading, title = ["Case", "Rounds", "CPU time", "Sent by a site"], listed[0].heading
        blocks.append(
            FigureTable(
                heading,
                lines,
                marks=marks,
                title=title,
                folded=(title or "Every case") * (len(lines) > MOST_UNFOLDED),
            )
        )
    return blocks


def _limited(pictures: Iterator[Block], about: str) -> list[Block]:
    shown = list(islice(pictures, MOST_PLOTS + 1))
    more = f" Only the first {MOST_PLOTS} plots are drawn." * (len(shown) > MOST_PLOTS)
    return shown and [about + more, *shown[:MOST_PLOTS]]


def _spread_text(score: Spread | None) -> str:
    if score is None or score.deviation is None:
        return score_text(score and score.mean)
    return f"{score_text(score.mean)} ±\xa0{score_text(score.deviation)}"
