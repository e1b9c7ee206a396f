"""Five clinics on scikit-learn's breast cancer table (Wolberg, Street and Mangasarian, UCI)."""

from pathlib import Path

from mpcfed.tables.writing import write_csv
from mpcfed.tools.splitting import Division, Source, prepare

PROTOCOL = "shamir"


def prepare_demo(root: Path) -> dict[str, Path]:
    from sklearn.datasets import load_breast_cancer  # slow, so only once the sites are importing

    data = load_breast_cancer()
    columns = dict(zip(data.feature_names, data.data.T, strict=True))
    path = root / "breast-cancer.csv"
    with path.open("w", encoding="utf-8") as file:
        write_csv(columns | {"diagnosis": data.target_names[data.target]}, file)
    source = Source(path, "diagnosis", positive="malignant", options={"decimal": "."})
    # Clinics see different patients, so the diagnoses are spread unevenly among them.
    return prepare(root, source, Division(5, "skewed"), PROTOCOL, {})
