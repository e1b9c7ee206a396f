"""The report of one run."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mpcfed.analysis.presentation import epsilon_text
from mpcfed.analysis.scores import HIDDEN_METRICS, Metrics
from mpcfed.learning.explain.results import Importance
from mpcfed.learning.record import Record
from mpcfed.report import findings, parts, site_findings
from mpcfed.report.explanations import CAUTION, importance_blocks
from mpcfed.report.figures import BLUE, INK, PlotLine, line_plot
from mpcfed.report.measures import Judge, compare_on_own_rows, site_pairs
from mpcfed.report.page import Block, BulletList, Conclusion, FigureTable, Page, Section
from mpcfed.report.parts import METHOD_COLOURS, MOST_UNFOLDED
from mpcfed.report.wording import (
    NAMES,
    bytes_text,
    counted,
    in_words,
    score_text,
    seconds_text,
)
from mpcfed.simulation.loopback import PLAIN
from mpcfed.tables.names import listed

EXACT = (
    "These scores are exact, which only a simulation can afford: a real private run would not"
    " release them, and epsilon does not cover them."
)
NOISED = "These scores have noise, which epsilon has paid for."
_BASELINES = "On a table that you hold, “mpcfed simulate --baselines” or “mpcfed study” trains"


def run_page(record: Record, importance: Importance | None = None) -> Page:
    judge, plan = Judge.of(record), record.plan
    kind = "Simulated" if record.simulated else "Trained"
    explained = [*importance_blocks(importance), CAUTION] if importance else []
    sections = [
        Section("Scores", _scores(record, judge)),
        Section("Learning curves", _learning(record, judge)),
        Section(
            "The sites",
            parts.partition(record, "What they trained on") + _on_own_rows(record, judge),
        ),
        Section("Errors", parts.errors(record, record.central, record.alone.values())),
        Section("Privacy", _privacy(record, judge)),
        Section("Explanations", explained),
        Section("Time and traffic", _costs(record)),
        Section("What was opened", _opened(record)),
        Section("The plan", [_settings(record)]),
    ]
    return Page(
        f"A federated model of {record.label}" if record.label else "A federated model",
        f"{kind} at {len(record.sites)} sites for {counted(record.model_round, 'round')}:"
        f" {plan.model}, by {plan.strategy}, with the {record.protocol} protocol."
        + f" In this simulation, {record.attack}."
        * bool(record.attack),
        sections,
        _summary(record),
        [*_comparisons(record, judge), _cost(record), *_lies(record)],
        [NOISED if record.scores.is_noised else EXACT] if plan.privacy and record.scores else [],
        list(_lines(record)),
    )


def _summary(record: Record) -> str:
    metrics = record.scores.metrics if record.scores else {}
    if not metrics.get("rows"):
        private = "A private run releases none unless it pays for them"
        other = "Too few people were held out" if record.scores else "A site was away"
        return f"There are no pooled scores. {private if record.plan.privacy else other}."
    if all(value is None for name, value in metrics.items() if name != "rows"):
        return f"There are no pooled scores: {HIDDEN_METRICS}."
    names = [name for name in ("accuracy", "auc", "rmse", "mae") if metrics.get(name) is not None]
    scores = " and ".join(f"{in_words(n)} {score_text(metrics[n])}" for n in names or ["loss"])
    return f"On {metrics['rows']:,} held-out rows from all sites, the model has {scores}."


def _comparisons(record: Record, judge: Judge) -> list[Conclusion]:
    if record.simulated or record.central or record.alone:
        return [_central(record, judge), _alone(record, judge)]
    return [site_findings.against_guessing(record, judge), site_findings.on_own_rows(record, judge)]


def _central(record: Record, judge: Judge) -> Conclusion:
    ours, theirs = (each.metrics if each else {} for each in (record.scores, record.central))
    if gap := judge.gap("central", [(ours, theirs)]):
        return findings.against_central([gap])
    return findings.not_measured(findings.CENTRAL, f"{_BASELINES} a central model too.")


def _alone(record: Record, judge: Judge) -> Conclusion:
    ours = record.scores.metrics if record.scores else {}
    gaps = [judge.gap(name, [(ours, own.metrics)]) for name, own in record.alone.items()]
    if any(gaps):
        own = compare_on_own_rows("", judge, [site_pairs(record)])
        return findings.against_alone([*filter(None, gaps)], [own] if own else [], by_site=True)
    return findings.not_measured(findings.ALONE, f"{_BASELINES} each site alone too.")


def _cost(record: Record) -> Conclusion:
    if not (privacy := record.plan.privacy):
        found = findings.no_noise(record.protocol == PLAIN)
        return replace(found, answer="Nothing, since there is no noise")
    unit = "each row" if privacy.unit == "row" else "each site's whole data"
    return Conclusion(
        findings.PRIVACY,
        f"ε\xa0=\xa0{epsilon_text(record.epsilon)} was spent",
        f"That holds for {unit}, with δ = {privacy.delta:g}. What the noise costs in quality is"
        " not measured: “mpcfed study” compares with the same plan without it.",
    )


def _lies(record: Record) -> list[Conclusion]:
    if not record.liars:
        return []
    named = "; ".join(f"{n} in {counted(k, 'round')}" for n, k in record.exclusions.items())
    return [
        Conclusion(
            "Was an update beyond the bound?",
            f"Yes, from {counted(len(record.exclusions), 'site')}" if named else "No",
            f"These failed the check, and were left out: {named}. " * bool(named)
            + "A lie within the bound would not show, and the scores take each site at its word.",
        )
    ]


def _models(record: Record) -> Iterator[tuple[str, str, Metrics]]:
    """Yield each model's method, its site if it has one, and its metrics on the pooled rows."""
    for method, scores in ("federated", record.scores), ("central", record.central):
        if scores:
            yield method, "", scores.metrics
    for site, scores in record.alone.items():
        yield "alone", site, scores.metrics


def _scores(record: Record, judge: Judge) -> list[Block]:
    models = [model for model in _models(record) if model[2].get(judge.metric) is not None]
    if not models:
        return []
    names = [name for name in NAMES if name in models[0][2] and name != judge.metric]
    if "rmse" in models[0][2] and len(models) > 1:
        # Each model scales the label in its own way, so their losses do not compare.
        names = [name for name in names if name != "loss"]
    dots = [[(each[judge.metric] or 0, 0.0, METHOD_COLOURS[method])] for method, _, each in models]
    lines = [
        (f"{site} {method}".strip(), *(score_text(each.get(n)) for n in (*names, judge.metric)))
        for method, site, each in models
    ]
    marks, scale = parts.dot_tracks(dots) if len(models) > 1 else ([], ("", ""))
    heading = ["Model", *(NAMES[name] for name in names), judge.name]
    caption = "All on the same held-out rows, which come from every site."
    return [FigureTable(heading, lines, caption, marks, scale, minor=range(2, len(names) + 1))]


def _learning(record: Record, judge: Judge) -> list[Block]:
    blocks: list[Block] = []
    for metric in dict.fromkeys([judge.metric, "loss"]):
        if len(pooled := parts.by_round(record, metric)) < 2:  # a real run scores only its last
            continue
        sites = [
            [v for own in entry.site_metrics.values() if (v := own.get(metric)) is not None]
            for entry in record.rounds
            if entry.round in pooled
        ]
        spread = all(len(values) > 1 for values in sites)
        band = (list(map(min, sites)), list(map(max, sites))) if spread else None
        central = record.central.metrics.get(metric) if record.central else None
        blocks.append(
            line_plot(
                f"{NAMES[metric]} by round",
                [PlotLine("federated", BLUE, list(pooled), list(pooled.values()), band)],
                "round",
                in_words(metric),
                "The band reaches from the lowest site's score to the highest's." * spread,
                levels=[] if central is None else [("central", INK, central)],
            )
        )
    return blocks


def _on_own_rows(record: Record, judge: Judge) -> list[Block]:
    tuned = any(site.fine_tuned for site in record.sites)
    if own := compare_on_own_rows("", judge, [site_pairs(record)]):
        return [parts.own_rows(own, tuned=tuned)]
    lines = [
        (
            site.name,
            f"{site.scores.metrics['rows']:,}",
            *(score_text(s.metrics.get(judge.metric) if s else None) for s in scores),
        )
        for site in record.sites
        if site.scores
        and site.scores.metrics["rows"]
        and (scores := [site.scores, *[site.fine_tuned] * tuned])
    ]
    heading = ["Site", "Held-out rows", judge.name, *["After fine-tuning"] * tuned]
    title = "The model on their own rows"
    grid = FigureTable(
        heading, lines, title=title, half=True, folded=title * (len(lines) > MOST_UNFOLDED)
    )
    return [grid] if lines else []


def _privacy(record: Record, judge: Judge) -> list[Block]:
    if not (spent := parts.by_round(record, "epsilon")):
        return []
    lines = parts.mean_line("", BLUE, [spent])
    blocks: list[Block] = [line_plot("ε by round", lines, "round", "ε spent so far")]
    scores = {n: s for n, s in parts.by_round(record, judge.metric).items() if n in spent}
    if scores:
        line = PlotLine("", BLUE, [spent[n] for n in scores], list(scores.values()))
        title, name = f"{judge.name} against ε", in_words(judge.metric)
        blocks.append(line_plot(title, [line], "ε spent so far", name, "Round by round."))
    return blocks


def _costs(record: Record) -> list[Block]:
    if not record.rounds:
        return []
    seconds = sorted(entry.seconds for entry in record.rounds)
    lines = [("Time", seconds_text(seconds[len(seconds) // 2]), seconds_text(sum(seconds)))]
    if sent := sorted(entry.sent_bytes for entry in record.rounds if entry.sent_bytes):
        lines.append(("Sent by a site", bytes_text(sent[len(sent) // 2]), bytes_text(sum(sent))))
    caption = "With the scoring after each round, and the start of the run."
    caption += " All sites shared one machine." * record.simulated
    return [
        FigureTable(["", "Median round", f"All {counted(len(seconds), 'round')}"], lines, caption)
    ]


def _opened(record: Record) -> list[Block]:
    blocks: list[Block] = [BulletList(record.statement)] if record.statement else []
    if record.left_out:
        columns = listed(record.left_out, 20)
        blocks.append(f"These columns were left out, as too few people vary in them: {columns}.")
    return blocks


def _settings(record: Record) -> FigureTable:
    plan = record.plan.model_dump(exclude_none=True, exclude={"privacy": {"rows"}})
    plan |= {f"privacy.{name}": value for name, value in plan.pop("privacy", {}).items()}
    lines = [(name, str(value).lower()) for name, value in plan.items()]
    return FigureTable(["Setting", "Value"], lines, folded="Every setting")


def _lines(record: Record) -> Iterator[dict[str, Any]]:
    """Yield the lines of the CSV file: first the final models, and then each round."""

    def line(method: str, site: str, rows: str, number: int | None) -> dict[str, Any]:
        return {"model": method, "site": site, "scored_on": rows, "round": number}

    for method, site, metrics in _models(record):
        yield line(method, site, "all sites", None) | metrics
    for site_record in record.sites:
        for method, own in (
            ("federated", site_record.scores),
            ("fine-tuned", site_record.fine_tuned),
            ("alone", site_record.alone),
        ):
            if own:
                yield line(method, site_record.name, "own rows", None) | own.metrics
    for entry in record.rounds:
        costs = entry.model_dump(include={"epsilon", "seconds", "sent_bytes"})
        yield line("federated", "", "all sites", entry.round) | (entry.metrics or {}) | costs
