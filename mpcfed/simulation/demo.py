"""The demo: five clinics train on scikit-learn's breast cancer table.

The table is by Wolberg, Street and Mangasarian, from the UCI repository.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from mpcfed.federation.files import write_files
from mpcfed.simulation.preparing import prepare
from mpcfed.simulation.simulate import Figures, Simulation, simulate
from mpcfed.tables.division import Division
from mpcfed.tables.source import Source
from mpcfed.tables.writing import as_csv

_PROTOCOL, TABLE_FILE = "shamir", "breast-cancer.csv"


def run_demo(out: Path, on_round: Callable[[Figures], None]) -> Simulation:
    """Train with the baselines, and leave a copy of the table in `out` to try other commands on."""
    write_folders = partial(_prepare, copy=out / TABLE_FILE)
    return simulate(write_folders, _PROTOCOL, out, on_round, compare_alone=True)


def _prepare(root: Path, copy: Path) -> dict[str, Path]:
    from sklearn.datasets import load_breast_cancer  # slow, so only once the sites are importing

    data = load_breast_cancer()
    columns = dict(zip(data.feature_names, data.data.T, strict=True))
    path = root / TABLE_FILE
    table = as_csv(columns | {"diagnosis": data.target_names[data.target]})
    write_files({path: table} | ({} if copy.exists() else {copy: table}))
    source = Source(path, "diagnosis", positive="malignant", options={"decimal": "."})
    # Clinics see different patients, so the diagnoses are spread unevenly among them.
    return prepare(root, source, Division(5, "skewed"), _PROTOCOL, {})
