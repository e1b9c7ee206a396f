"""Five clinics on scikit-learn's breast cancer table (Wolberg, Street and Mangasarian, UCI)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mpcfed.federation.files import write_files
from mpcfed.simulation.preparing import prepare
from mpcfed.simulation.simulate import Figures, Simulation, simulate
from mpcfed.tables.division import Division
from mpcfed.tables.source import Source
from mpcfed.tables.writing import as_csv

if TYPE_CHECKING:
    from mpcfed.report.page import Conclusion

_PROTOCOL, _TABLE = "shamir", "breast-cancer.csv"


@dataclass(frozen=True)
class Demo:
    run: Simulation
    table: Path  # a copy, for trying other commands on
    report: Path
    gain: "Conclusion"  # the report's answer to whether a clinic gains by joining


def run_demo(out: Path, on_round: Callable[[Figures], None]) -> Demo:
    table = out / _TABLE
    run = simulate(partial(_prepare, copy=table), _PROTOCOL, out, on_round, compare_alone=True)
    # These are slow to import, so they wait until the sites have run.
    from mpcfed.report.findings import ALONE
    from mpcfed.report.sources import write_report

    page, path = write_report(Path(run.summary["record"]))
    return Demo(run, table, path, next(each for each in page.findings if each.question == ALONE))


def _prepare(root: Path, copy: Path) -> dict[str, Path]:
    from sklearn.datasets import load_breast_cancer  # slow, so only once the sites are importing

    data = load_breast_cancer()
    columns = dict(zip(data.feature_names, data.data.T, strict=True))
    path = root / _TABLE
    table = as_csv(columns | {"diagnosis": data.target_names[data.target]})
    write_files({path: table} | ({} if copy.exists() else {copy: table}))
    source = Source(path, "diagnosis", positive="malignant", options={"decimal": "."})
    # Clinics see different patients, so the diagnoses are spread unevenly among them.
    return prepare(root, source, Division(5, "skewed"), _PROTOCOL, {})
