"""The demo: five clinics train a model and fit a regression on scikit-learn's breast cancer table.

The table is by Wolberg, Street and Mangasarian, from the UCI repository.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

lazy from sklearn.datasets import load_breast_cancer  # slow, so only once the sites are importing

from mpcfed.federation.files import write_files
from mpcfed.simulation.preparing import prepare
from mpcfed.simulation.simulate import Figures, Simulation, simulate
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.division import Division
from mpcfed.tables.source import Source
from mpcfed.tables.writing import as_csv
lazy from mpcfed.analysis.asking import Answered, ask_cohorts, cohorts_of_table
lazy from mpcfed.analysis.regression.regress import RegressQuestion

_PROTOCOL, TABLE_FILE = "shamir", "breast-cancer.csv"
FORMULA = "diagnosis ~ `mean radius` + `mean texture`"
# Clinics see different patients, so the diagnoses are spread unevenly among them.
_CLINICS = Division(5, "skewed")


class Demo(NamedTuple):
    """What the clinics have found, in their two jobs."""

    trained: Simulation
    question: RegressQuestion
    fitted: Answered


def run_demo(out: Path, on_round: Callable[[Figures], None]) -> Demo:
    """Run both jobs, and leave a copy of the table in `out` to try other commands on."""
    cohorts: list[Cohort] = []

    def write_folders(root: Path) -> dict[str, Path]:
        source = _write_table(root / TABLE_FILE, copy=out / TABLE_FILE)
        cohorts.extend(cohorts_of_table(source, _CLINICS))
        return prepare(root, source, _CLINICS, _PROTOCOL, {})

    trained = simulate(write_folders, _PROTOCOL, out, on_round, compare_alone=True)
    question = RegressQuestion(formula=FORMULA)
    return Demo(trained, question, ask_cohorts(question, cohorts))


def _write_table(path: Path, copy: Path) -> Source:
    data = load_breast_cancer()
    columns = dict(zip(data.feature_names, data.data.T, strict=True))
    table = as_csv(columns | {"diagnosis": data.target_names[data.target]})
    write_files({path: table} | ({} if copy.exists() else {copy: table}))
    return Source(path, "diagnosis", positive="malignant", options={"decimal": "."})
