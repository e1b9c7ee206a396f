"""An evaluation as people read it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

lazy from matplotlib.axes import Axes

from mpcfed.analysis.presentation import Presentation, ResultPlot, ResultTable
from mpcfed.analysis.question import Findings
from mpcfed.analysis.scores import HIDDEN_METRICS

_NAMES = {
    "rows": "Rows",
    "events": "Events",
    "auc": "AUC",
    "observed": "Observed risk",
    "expected": "Mean predicted risk",
    "brier": "Brier score",
    "accuracy": "Accuracy",
    "recall": "Sensitivity (recall)",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "bias": "Mean error",
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "loss": "Loss",
}
_DASH = "A dash hides a figure that rests on too few people, or would give such a figure away."


def present(findings: Findings, subject: str, by: str | None, *, is_held_out: bool) -> Presentation:
    """Return an evaluation's tables, plots and methods. `subject` names what was evaluated.

    `is_held_out` says that each row was scored by a model that is known not to have seen it.
    """
    metrics, classes, outcome = findings["metrics"], findings["classes"], findings["outcome"]
    summary = [f"How well {subject} predicts {outcome}."]
    if metrics["loss"] is None:
        summary.append(f"There are no metrics: {HIDDEN_METRICS}.")
    elif len(classes) == 2:
        summary.append(
            f"The event is that {outcome} is {classes[1]}, and it is predicted at a risk above"
            f" {findings['threshold']:g}."
        )
    if not is_held_out:
        summary.append(
            "If the model was trained on some of these rows, the figures tend to flatter it."
        )
    if findings["groups"] and not any(each["rows"] for each in findings["groups"].values()):
        summary.append(
            f"No group of {by} can be shown. If it holds other numbers than 0 and 1, make groups of"
            f" it, as in --derive 'band=cut({by}, 40, 65)' --by band."
        )
    columns = {"All": metrics} | {f"{by} {name}": each for name, each in findings["groups"].items()}
    lines = [
        (label, *(each[name] for each in columns.values()))
        for name, label in _NAMES.items()
        if name in metrics
    ]
    has_hidden = any(None in line for line in lines)
    tables = [
        ResultTable("Metrics", ["", *columns], lines, _DASH * has_hidden),
        *_details(findings),
    ]
    return Presentation(
        "Evaluation of a model",
        summary,
        tables,
        _methods(findings, subject),
        list(_plots(findings)),
    )


def _details(findings: Findings) -> Iterator[ResultTable]:
    classes = findings["classes"]
    if confusion := findings["confusion"]:
        lines = [(name, *row) for name, row in zip(classes, confusion, strict=True)]
        yield ResultTable("Confusion matrix", ["True \\ predicted", *classes], lines)
    if bins := findings["calibration"]:
        keys = "rows", "events", "observed", "expected"
        lines = [(place, *(each[key] for key in keys)) for place, each in enumerate(bins, 1)]
        yield ResultTable(
            "Calibration, by rising risk", ["Bin", *map(_NAMES.__getitem__, keys)], lines
        )
    if points := [
        (classes[curve["label"]], *point)
        for curve in findings["curves"]
        for point in zip(
            curve["false_positive_rate"], curve["recall"], curve["precision"], strict=True
        )
    ]:
        heading = ["Class", "False positive rate", _NAMES["recall"], _NAMES["precision"]]
        yield ResultTable("Points of the curves", heading, points, is_printed=False)


def _plots(findings: Findings) -> Iterator[ResultPlot]:
    if bins := findings["calibration"]:
        about = (
            "Observed against predicted risk, with 95% intervals. The diagonal is a perfect fit."
        )
        yield ResultPlot("Calibration", about, partial(_draw_calibration, bins))
    if findings["curves"]:
        about = "Sensitivity against the false positive rate. The diagonal is chance."
        yield ResultPlot("ROC", about, partial(_draw_curves, findings))


def _draw_calibration(bins: Sequence[dict[str, Any]], axes: Axes) -> None:
    expected = [each["expected"] for each in bins]
    lows, highs = zip(*(_wilson(each["events"], each["rows"]) for each in bins), strict=True)
    top = min(1.05 * max(*expected, *highs), 1)
    axes.plot([0, top], [0, top], "--", color="grey", linewidth=1)
    (line,) = axes.plot(expected, [each["observed"] for each in bins], "o-")
    axes.vlines(expected, lows, highs, color=line.get_color(), linewidth=1)
    axes.set(xlabel="mean predicted risk", ylabel="observed risk", xlim=(0, top), ylim=(0, top))


def _draw_curves(findings: Findings, axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], "--", color="grey", linewidth=1)
    for curve in findings["curves"]:
        axes.plot(curve["false_positive_rate"], curve["recall"], ".-")
    axes.set(xlabel="false positive rate", ylabel="sensitivity", xlim=(0, 1), ylim=(0, 1.02))


def _wilson(events: int, rows: int, z: float = 1.96) -> tuple[float, float]:
    """Return Wilson's 95% interval of a proportion."""
    middle = (events + z**2 / 2) / (rows + z**2)
    half = z * (events * (rows - events) / rows + z**2 / 4) ** 0.5 / (rows + z**2)
    return middle - half, middle + half


def _methods(findings: Findings, subject: str) -> str:
    measures = "its mean error, mean absolute error and root mean squared error"
    if len(findings["classes"]) == 2:
        measures = (
            "discrimination by the area under the ROC curve, calibration by observed against"
            " predicted risk in up to ten bins of similar size, and classification at a risk above"
            f" {findings['threshold']:g}"
        )
    elif findings["classes"]:
        measures = "its accuracy, and the unweighted means of each class's rates against the rest"
    return (
        f"We evaluated {subject} on the {findings['metrics']['rows'] or 0:,} rows of all sites that"
        f" had a prediction and a value of {findings['outcome']}. We measured {measures}. The sites"
        " computed these figures on secret shares with mpcfed, so that no row or score left a site."
    )
