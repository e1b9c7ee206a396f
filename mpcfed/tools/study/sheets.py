"""A study's results as CSV."""

import io
from collections.abc import Iterator
from typing import Any

from mpcfed.federation.files import replace_file
from mpcfed.tables.writing import write_csv
from mpcfed.tools.study.results import Study

Line = dict[str, Any]


def write_sheets(study: Study) -> None:
    for name, lines in ("results.csv", run_lines(study)), ("summary.csv", summary_lines(study)):
        flat = [_flatten(study, line) for line in lines]
        names = dict.fromkeys(name for line in flat for name in line)
        text = io.StringIO()
        write_csv({name: [line.get(name) for line in flat] for name in names}, text)
        replace_file(study.runs.folder / name, text.getvalue().encode())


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
