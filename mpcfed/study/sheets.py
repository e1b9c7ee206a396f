"""A study's results as CSV."""

from collections.abc import Iterator
from typing import Any

from mpcfed.federation.files import replace_file
from mpcfed.study.results import Study
from mpcfed.tables.writing import csv_of_lines

Line = dict[str, Any]


def write_sheets(study: Study) -> None:
    runs = [_flatten(study, line) for line in run_lines(study)]
    for name, lines in ("results.csv", runs), ("summary.csv", flat_summary(study)):
        replace_file(study.runs.folder / name, csv_of_lines(lines).encode())


def flat_summary(study: Study) -> list[Line]:
    return [_flatten(study, line) for line in summary_lines(study)]


def run_lines(study: Study) -> Iterator[Line]:
    for experiment, case in study.cases():
        for method, keys in case.runs.items():
            for repeat, key in enumerate(keys, 1):
                if result := study.found.get(key):
                    yield {
                        "experiment": experiment.name,
                        "settings": case.settings,
                        "method": method,
                        "repeat": repeat,
                        "key": key,
                        "error": result.error,
                        "not_released": _not_released(result.figures),
                        "figures": result.figures,
                    }


def summary_lines(study: Study) -> Iterator[Line]:
    for experiment, case in study.cases():
        for method in case.runs:
            figures: Line = {}
            for name, (mean, deviation) in study.summary(case, method).items():
                figures |= {name: mean, f"{name}_sd": deviation}
            yield {
                "experiment": experiment.name,
                "settings": case.settings,
                "method": method,
                "repeats": len(study.finished(case, method)),
                "not_released": _not_released(figures),
                "figures": figures,
            }


def _not_released(figures: Line) -> str | None:
    """A study scores exactly, which a real private run never does."""
    return None if figures.get("epsilon") is None else "metrics"


def _flatten(study: Study, line: Line) -> Line:
    """A setting's column has a prefix, since a figure may have its name, as epsilon does."""
    every = dict.fromkeys(study.setting_names) | line.pop("settings")
    head = {"table": study.index.table.name, "experiment": line.pop("experiment")}
    figures: Line = line.pop("figures")
    return head | {f"set_{name}": value for name, value in every.items()} | line | figures
