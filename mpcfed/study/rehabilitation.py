"""A synthetic stand-in for the private rehabilitation table of Quach's thesis (2021, §7.1).

The 27 columns, their ranges, the 1,041 rows and the 494 who complete are the thesis's. The
distributions, and how completion depends on the columns, are invented: no row is a person's, and
nothing that a model finds here says anything about rehabilitation.
"""

from pathlib import Path

import numpy as np

from mpcfed.federation.files import replace_file
from mpcfed.tables.writing import as_csv

ROWS, COMPLETED = 1041, 494
LABEL = "Complete (synthetic)"  # so that the word follows into every model, record and plot
FILE_NAME = "synthetic-rehabilitation.csv"
NOTE = "Synthetic: generated rows with the columns of the thesis's private table, and no real data."


def generate() -> dict[str, np.ndarray]:
    """Generate the columns, which are the same every time."""
    draw = np.random.RandomState(2021)  # whose stream, unlike Generator's, NumPy keeps fixed

    def score(mean: np.ndarray, deviation: float, most: int, least: int = 0) -> np.ndarray:
        return np.clip(np.rint(draw.normal(mean, deviation)), least, most).astype(int)

    frailty, drive = draw.normal(size=(2, ROWS))  # unseen, and behind what is seen
    columns = {
        "Gender": (draw.random_sample(ROWS) < 0.35).astype(int),
        "BirthYear": score(38 - 3 * frailty, 7, 70, least=15),
        "MeanEvaluation": score(3 + 1.3 * drive, 0.9, 6),
        "NumberFalls": draw.poisson(0.4 * np.exp(0.6 * frailty)),
        "NumberAts": draw.poisson(9 * np.exp(0.4 * frailty)),
        "Needs": score(35 + 17 * frailty, 12, 100),
        "Physics": score(38 - 11 * frailty + 4 * drive, 9, 100),
        "NumberExercises": score(6 + 0.8 * drive - 0.5 * frailty, 1.4, 10),
    }
    for suffix, slots, count in ("Ex", 9, "NumberExercises"), ("Ats", 10, "NumberAts"):
        # A slot holds the embedding of one of 30 exercises or devices, or that of none.
        embeddings = draw.normal(0, 0.2, 31).round(4)
        for slot in range(slots):
            kinds = np.where(slot < columns[count], draw.randint(1, 31, ROWS), 0)
            columns[f"{slot + 1}{suffix}"] = embeddings[kinds]
    # Enough is left to chance that the task is about as hard as the thesis's.
    tendency = 1.9 * drive - 0.7 * frailty + 2 * columns["1Ex"] + draw.logistic(size=ROWS)
    return columns | {LABEL: (tendency >= np.sort(tendency)[-COMPLETED]).astype(int)}


def write(folder: Path) -> Path:
    replace_file(folder / FILE_NAME, as_csv(generate()))
    return folder / FILE_NAME
