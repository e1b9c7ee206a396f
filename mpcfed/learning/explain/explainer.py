"""Explains a saved model's predictions for the rows of one table, or of all sites together.

All sites compare their rows with the model's own average, so their figures can be pooled.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from mpcfed.analysis.importance import PooledImportance
from mpcfed.errors import InputError, RunError
from mpcfed.federation.files import replace_file
from mpcfed.federation.folder import Folder
from mpcfed.federation.lock import is_served
from mpcfed.jobs.job import RunSetup
from mpcfed.jobs.runner import Run, Runner
from mpcfed.learning.explain.effects import ColumnEffects, sample, sample_indices
from mpcfed.learning.explain.results import Case, Effect, Importance, Reference, importance_path
from mpcfed.learning.models.prediction import Predictor
from mpcfed.learning.plans.image import name_pattern, places_by_number
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.parameters import Parameters
from mpcfed.tables.division import Division
from mpcfed.tables.encoding import encode
from mpcfed.tables.names import listed, name_key, quoted, value_key
from mpcfed.tables.schema import Rows
from mpcfed.tables.source import read_rows_to_answer
from mpcfed.tables.table import Table

MOST_CASES = 100
_IMAGE_CLASSES = 10


class Explainer:
    """Turns the effects of a model's columns into explanations of rows, tables and pictures."""

    def __init__(
        self, model: Path, background: Table | None = None, class_: str | None = None
    ) -> None:
        self.predictor = predictor = Predictor(model)
        self._schema = predictor.schema
        self._label = self._schema.label.name if self._schema.label else ""
        self._class = None if class_ is None else self._class_index(class_)
        rows = None if background is None else self.all_rows(background)
        self.effects = ColumnEffects(predictor, rows)
        privacy = predictor.file.description.plan.privacy
        self.reference: Reference = "average"
        if background is not None:
            self.reference = "background"
        elif privacy and not privacy.statistics_noise:
            self.reference = "bounds"

    @property
    def cautions(self) -> list[str]:
        """Return what a reader must be told along with any explanation of this model."""
        plan, found = self.predictor.file.description.plan, []
        if plan.privacy:
            found.append(
                "The model is private, but this explanation has no noise: epsilon does not cover"
                " what it shows of the rows that it was computed from."
            )
        if self._schema.classes and plan.class_weights:
            found.append(
                "The model was trained with class weights, so it may predict a rare class whose"
                " chance is not the highest. The chances are calibrated."
            )
        if plan.image:
            found.append(
                f"Effects are found for squares of {plan.image.cell} by {plan.image.cell} pixels,"
                " and shared among a square's pixels by how far each is from the reference."
            )
        if self.reference == "bounds":
            found.append(
                "This private model holds no averages, so rows are compared with zero or the middle"
                " of each column's bounds. `mpcfed explain --background` compares with real rows."
            )
        return found

    def all_rows(self, table: Table) -> Rows:
        """Read a whole table. A rare value that the model lacks is missing, as in training."""
        return self.predictor.read(table.with_rare_choices(self._schema.categories, {}))[0]

    def cases(self, table: Table, numbers: Sequence[int]) -> list[Case]:
        """Explain the rows that have these numbers in the file."""
        rows, outputs = self.predictor.read(pick(table, numbers))
        explained, classes = self.effects.classes(rows, self._class), self._schema.classes
        all_effects, cases = self.effects.of_rows(rows, explained[:, None])[:, 0], []
        typical = self._typical()
        for place, number in enumerate(numbers):
            row = rows.take(np.array([place]))
            class_, effects = int(explained[place]), all_effects[place]
            prediction: str | float
            if classes:
                output = float(self.predictor.chances(outputs[place])[class_])
                prediction = classes[int(outputs[place].argmax())]
            else:
                values = self.predictor.preprocessing.label_values(outputs[place].numpy())
                prediction = output = float(values[0])
            cells = self._cells(row.numbers[0], row.categories[0])
            columns = zip(self.effects.columns, cells, typical, effects, strict=True)
            found = [Effect(column=c, value=v, typical=t, effect=e) for c, v, t, e in columns]
            cases.append(
                Case(
                    row=number,
                    label=self._label,
                    prediction=prediction,
                    explains=classes[class_] if classes else None,
                    reference=self.reference,
                    exact=self.effects.row_orders is None,
                    base=self.effects.base[class_],
                    output=output,
                    effects=sorted(found, key=lambda effect: -abs(effect.effect)),
                )
            )
        return cases

    def importance(self, table: Table) -> Importance:
        """Find the mean size of each column's effect over the table's rows."""
        rows = self.all_rows(table)
        sizes = self.effects.sizes(sample(rows, self.effects.importance_rows), self._class)
        return self.summarise(len(rows), sizes.mean(axis=0).tolist(), 1)

    def pooling_job(self, drawn: Rows, rows: int, weight: float, rule: Rule) -> PooledImportance:
        """Return a site's part in pooling the importance, given a sample of its rows."""
        sizes = self.effects.sizes(drawn, self._class)
        return PooledImportance(sizes, drawn.persons, rows, weight, rule)

    def summarise(self, rows: int, means: Sequence[float | None], sites: int) -> Importance:
        """Turn each column's mean size over that many sites into the columns' importance."""
        if not rows:
            raise RunError("no column's effects vary among enough people outside any one site")
        most = self.effects.importance_rows
        classes, columns = self._schema.classes, self.effects.columns
        shown = {name: mean for name, mean in zip(columns, means, strict=True) if mean is not None}
        class_ = 1 if self._class is None and len(classes) == 2 else self._class
        return Importance(
            label=self._label,
            explains=None if class_ is None else classes[class_],
            probability=bool(classes),
            reference=self.reference,
            rows=rows,
            sites=sites,
            exact=self.effects.importance_orders is None,
            sample=most if rows > most else None,
            model_digest=self.predictor.file.digest,
            importance=dict(sorted(shown.items(), key=lambda item: -item[1])),
            hidden=[name for name in columns if name not in shown],
        )

    def images(
        self, table: Table, numbers: Sequence[int], shape: tuple[int, int]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the rows as pictures, and each pixel's effect on the likeliest classes."""
        rows, outputs = self.predictor.read(pick(table, numbers))
        image = self.predictor.file.description.plan.image
        if image and image != shape:
            raise InputError(f"the model's images are {image.height}x{image.width}, unlike --image")
        places = (
            image.places(self._schema) if image else self._pixel_places(table, math.prod(shape))
        )

        def as_pictures(values: np.ndarray) -> np.ndarray:
            pixels = np.zeros((len(rows), math.prod(shape)))
            pixels[:, places] = np.nan_to_num(values)
            return pixels.reshape(-1, *shape)

        names = self._schema.classes or [self._label]
        likeliest = self.predictor.chances(outputs).amax(dim=0).argsort(descending=True)
        shown = sorted(likeliest[:_IMAGE_CLASSES].tolist())
        effects = self.effects.of_rows(rows, np.tile(shown, (len(rows), 1)))
        by_class = {names[class_]: as_pictures(effects[:, n]) for n, class_ in enumerate(shown)}
        return as_pictures(rows.numbers), by_class

    def _pixel_places(self, table: Table, pixels: int) -> list[int]:
        """Place the pixels by the table's columns, since a schema may leave out blank ones."""
        own = [name_key(name) for name in self._schema.numbers]
        patterns = set(map(name_pattern, own))
        if len(patterns) != 1 or len(own) != len(self.effects.columns):
            raise InputError("--image needs a model of numbered pixels alone, as in p0, p1, p2")
        names = [key for key in map(name_key, table.names) if name_pattern(key) in patterns]
        if len(names) != pixels:
            raise InputError(f"--image makes {pixels:,} pixels, but the table has {len(names):,}")
        return places_by_number(own, names)

    def _class_index(self, name: str) -> int:
        classes = self._schema.classes
        if not classes:
            raise InputError("the model predicts a number, so it has no class to explain")
        for index, class_ in enumerate(classes):
            if value_key(class_) == value_key(name):
                return index
        raise InputError(f"the model has no class {quoted(name)}, only {listed(classes)}")

    def _typical(self) -> list[float | str | None]:
        """Return each column's mean or commonest category, for a row to be shown beside."""
        preprocessing, rows = self.predictor.preprocessing, self.effects.background
        if self.reference == "bounds":
            return [None] * len(self.effects.columns)
        if rows is not None:
            means = np.ma.masked_invalid(rows.numbers).mean(axis=0).filled(np.nan)
            counts = [np.bincount(codes[codes >= 0], minlength=1) for codes in rows.categories.T]
        else:
            means = np.array(preprocessing.mean[: len(self._schema.numeric_names)])
            counts = [np.nan_to_num(np.array(each, float)) for each in preprocessing.frequencies]
            means[np.array(preprocessing.scale[: len(means)]) == 0] = np.nan  # it is left out
        dates = slice(len(self._schema.numbers), None)
        means[dates] = means[dates] // 86400 * 86400
        return self._cells(means, np.array([c.argmax() if c.any() else -1 for c in counts]))

    def _cells(self, numbers: np.ndarray, codes: np.ndarray) -> list[float | str | None]:
        """Return one row's values as its table has them."""
        cells: list[float | str | None] = [
            None if math.isnan(x) else x if place < len(self._schema.numbers) else _date(x)
            for place, x in enumerate(numbers.tolist())
        ]
        categories = zip(self._schema.categories.values(), codes.tolist(), strict=True)
        return cells + [values[code] if code >= 0 else None for values, code in categories]


def pick(table: Table, numbers: Sequence[int]) -> Table:
    """Return the rows with these numbers, as a spreadsheet and `predict` count them."""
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


def importance_of_federation(folder: Folder) -> Importance:
    """Pool the importance for the model of the folder's run, and save it for the report."""
    run = folder.agreement.run
    model = folder.path / "models" / f"{run}.safetensors"
    if is_served(folder.path):
        raise InputError(f"{folder.path} is served. Give `explain` a model and a table instead")
    with Runner(folder) as runner:
        if not model.exists():
            raise InputError(f"{folder.path} has no model of {run} yet: `mpcfed peer` trains it")
        explainer = Explainer(model)
        file, schema = explainer.predictor.file, explainer.predictor.schema
        if file.description.plan.privacy:  # federation.toml may have been edited since
            raise InputError(f"{model} has differential privacy, which an exact sum would void")
        rows, changes = Rows.none(schema), None
        if folder.has_data:
            rows, changes = read_rows_to_answer(folder, schema)
            changes.require_safe()
        drawn, rule = (
            sample(rows, explainer.effects.importance_rows),
            Rule(folder.agreement.smallest_cell),
        )
        job = explainer.pooling_job(drawn, len(rows), len(rows) / max(len(drawn), 1), rule)
        job.setup = RunSetup(
            {"use": "explain", "effects": "Shapley values", "model": file.digest},
            earlier_rosters=[file.description.sites],
            before_exact=changes.before_answer if changes else lambda: None,
        )
        pooled = explainer.summarise(*runner.run(job), folder.agreement.parameters.dealers)
    replace_file(importance_path(model), pooled.model_dump_json().encode())
    return pooled


def importance_of_table(explainer: Explainer, table: Table, division: Division) -> Importance:
    """Pool the importance over the sites of one divided table, all in this process."""
    rows, person = explainer.all_rows(table), explainer.predictor.schema.person
    if person and table.has(person):
        rows = replace(
            rows, persons=encode(table, explainer.predictor.schema.with_columns([])).persons
        )
    parts = division.divide(table, rows, seed=0)
    # One machine does every site's work, so the sites share one sample of a large table.
    drawn = sample_indices(len(rows), explainer.effects.importance_rows)
    weight = len(rows) / len(drawn)
    jobs = [
        explainer.pooling_job(rows.take(np.intersect1d(part, drawn)), len(part), weight, Rule())
        for part in parts.values()
    ]
    run = Run.in_process(Parameters.choose(list(parts)))
    return explainer.summarise(*run.answer(*jobs), len(parts))
