"""Explains a saved model's predictions for the rows of a table."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from mpcfed.errors import InputError
from mpcfed.learning.explain.results import Case, Effect, Importance, Reference
from mpcfed.learning.explain.shapley import Attributor, sample
from mpcfed.learning.prediction import Predictor
from mpcfed.protocol.state import Arrays
from mpcfed.tables.names import listed, name_key, quoted, value_key
from mpcfed.tables.rows import Rows
from mpcfed.tables.table import Table

MOST_CASES = 100
MOST_ROWS_AGAINST_BACKGROUND = 2000  # each takes a pass for every row of the background
_IMAGE_CLASSES = 10


class Explainer:
    def __init__(
        self, model: Path, background: Table | None = None, class_: str | None = None
    ) -> None:
        self.predictor = predictor = Predictor(model)
        self._schema = predictor.schema
        self._label = self._schema.label.name if self._schema.label else ""
        self._class = None if class_ is None else self._class_index(class_)
        rows = None if background is None else predictor.read(background)[0]
        self.attributor = Attributor(predictor, rows)
        privacy = predictor.file.description.plan.privacy
        self._private = privacy is not None
        self.reference: Reference = "average"
        if background is not None:
            self.reference = "background"
        elif privacy and not privacy.statistics_noise:
            self.reference = "bounds"

    @property
    def cautions(self) -> list[str]:
        found = []
        if self._private:
            found.append(
                "The model is private, but this explanation is exact: epsilon does not cover what"
                " it shows of the rows that it was computed from."
            )
        if self.reference == "bounds":
            found.append(
                "This private model holds no averages, so rows are compared with zero or the middle"
                " of each column's bounds. `mpcfed explain --background` compares with real rows."
            )
        return found

    def cases(self, table: Table, numbers: Sequence[int]) -> list[Case]:
        """For the rows with these numbers in the file."""
        rows, outputs = self.predictor.read(pick(table, numbers))
        usual, classes, cases = self.attributor.usual_classes(rows), self._schema.classes, []
        typical = self._typical()
        for place, number in enumerate(numbers):
            row = rows.take(np.array([place]))
            class_ = int(usual[place]) if self._class is None else self._class
            base, (effects,) = self.attributor.attribute(row, class_)
            prediction: str | float
            if classes:
                output = float(outputs[place].softmax(dim=0)[class_])
                prediction = classes[int(outputs[place].argmax())]
            else:
                values = self.predictor.preprocessing.label_values(outputs[place].numpy())
                prediction = output = float(values[0])
            cells = self._cells(row.numbers[0], row.categories[0])
            columns = zip(self.attributor.columns, cells, typical, effects, strict=True)
            found = [Effect(column=c, value=v, typical=t, effect=e) for c, v, t, e in columns]
            cases.append(
                Case(
                    row=number,
                    label=self._label,
                    prediction=prediction,
                    explains=classes[class_] if classes else None,
                    reference=self.reference,
                    base=base,
                    output=output,
                    effects=sorted(found, key=lambda effect: -abs(effect.effect)),
                )
            )
        return cases

    def importance(self, table: Table) -> Importance:
        rows = self.predictor.read(table)[0]
        if self.reference == "background":
            rows = sample(rows, MOST_ROWS_AGAINST_BACKGROUND)
        return self.summarise(self.tally(rows), 1)

    def tally(self, rows: Rows) -> dict[str, np.ndarray]:
        """What sites add up, for `summarise`."""
        sizes = self.attributor.total_sizes(rows, self._class)
        return {"sizes": sizes, "rows": np.array(len(rows))}

    def summarise(self, tally: Arrays, sites: int) -> Importance:
        rows = int(tally["rows"])
        means = tally["sizes"] / rows
        classes, columns = self._schema.classes, self.attributor.columns
        class_ = 1 if self._class is None and len(classes) == 2 else self._class
        return Importance(
            label=self._label,
            explains=None if class_ is None else classes[class_],
            probability=bool(classes),
            reference=self.reference,
            rows=rows,
            sites=sites,
            model_digest=self.predictor.file.digest,
            importance={columns[i]: means[i] for i in np.argsort(-means, stable=True)},
        )

    def images(
        self, table: Table, numbers: Sequence[int], shape: tuple[int, int]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The rows as pictures, and each pixel's effect on each of the likeliest classes."""
        rows, outputs = self.predictor.read(pick(table, numbers))
        places = self._pixel_places(table, math.prod(shape))

        def as_pictures(values: np.ndarray) -> np.ndarray:
            pixels = np.zeros((len(rows), math.prod(shape)))
            pixels[:, places] = np.nan_to_num(values)
            return pixels.reshape(-1, *shape)

        names = self._schema.classes or [self._label]
        likeliest = outputs.softmax(dim=1).amax(dim=0).argsort(descending=True)[:_IMAGE_CLASSES]
        return as_pictures(rows.numbers), {
            names[class_]: as_pictures(self.attributor.attribute(rows, class_)[1])
            for class_ in sorted(likeliest.tolist())
        }

    def _pixel_places(self, table: Table, pixels: int) -> list[int]:
        """A schema may leave out blank pixels, so they are counted among the table's columns."""
        own = [name_key(name) for name in self._schema.numbers]
        patterns = {re.sub(r"\d+", "#", name) for name in own}
        if len(patterns) != 1 or len(own) != len(self.attributor.columns):
            raise InputError("--image needs a model of numbered pixels alone, as in p0, p1, p2")
        names = [key for key in map(name_key, table.names) if re.sub(r"\d+", "#", key) in patterns]
        if len(names) != pixels:
            raise InputError(f"--image makes {pixels:,} pixels, but the table has {len(names):,}")
        names.sort(key=lambda name: [(len(n), n) for n in re.findall(r"0*(\d+)", name)])
        place = {name: index for index, name in enumerate(names)}
        return [place[name] for name in own]

    def _class_index(self, name: str) -> int:
        classes = self._schema.classes
        if not classes:
            raise InputError("the model predicts a number, so it has no class to explain")
        for index, class_ in enumerate(classes):
            if value_key(class_) == value_key(name):
                return index
        raise InputError(f"the model has no class {quoted(name)}, only {listed(classes)}")

    def _typical(self) -> list[float | str | None]:
        preprocessing, rows = self.predictor.preprocessing, self.attributor.background
        if self.reference == "bounds":
            return [None] * len(self.attributor.columns)
        if rows is not None:
            means = np.ma.masked_invalid(rows.numbers).mean(axis=0).filled(np.nan)
            counts = [np.bincount(codes[codes >= 0], minlength=1) for codes in rows.categories.T]
        else:
            means = np.array(preprocessing.mean[: len(self._schema.numeric_names)])
            counts = [np.array(frequencies) for frequencies in preprocessing.frequencies]
        dates = slice(len(self._schema.numbers), None)
        means[dates] = means[dates] // 86400 * 86400
        return self._cells(means, np.array([c.argmax() if c.any() else -1 for c in counts]))

    def _cells(self, numbers: np.ndarray, codes: np.ndarray) -> list[float | str | None]:
        """One row's values, as its table has them."""
        cells: list[float | str | None] = [
            None if math.isnan(x) else x if place < len(self._schema.numbers) else _date(x)
            for place, x in enumerate(numbers.tolist())
        ]
        categories = zip(self._schema.categories.values(), codes.tolist(), strict=True)
        return cells + [values[code] if code >= 0 else None for values, code in categories]


def pick(table: Table, numbers: Sequence[int]) -> Table:
    """The rows with these numbers, as a spreadsheet and `predict` count them."""
    if len(numbers) > MOST_CASES:
        raise InputError(f"at most {MOST_CASES} rows can be explained at a time")
    known = table.row_numbers
    for number in numbers:
        if not known[0] <= number <= known[-1] or known[np.searchsorted(known, number)] != number:
            raise InputError(
                f"{table.path} has no row {number}: its rows are numbered from {known[0]} to"
                f" {known[-1]}, as a spreadsheet and `mpcfed predict` show them"
            )
    return table.take(np.searchsorted(known, numbers))


def _date(seconds: float) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    return f"{moment:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
