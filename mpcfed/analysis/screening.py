"""The statistics before training, under the disclosure rule.

Programs open only which classes, columns and categories pass the rule. Each site then blanks the
rest in its rows, so neither the two exact sums that follow nor any later update can show them.
"""

from dataclasses import replace

import numpy as np

from mpcfed.analysis.procedures import Release, Totals
from mpcfed.errors import RunError
from mpcfed.privacy.disclosure import Rule
from mpcfed.privacy.few_values import merge_rare_values, no_rare_third_value, tally_third_values
from mpcfed.protocol.state import Arrays
from mpcfed.tables import statistics
from mpcfed.tables.names import quoted
from mpcfed.tables.preprocessing import Preprocessing
from mpcfed.tables.schema import Rows, Schema

CLASS_VERDICTS, COLUMN_VERDICTS = "screening of classes", "screening of columns"
SUMS = "statistics of columns"
NUMBERS_A_STAGE, _CATEGORIES_A_STAGE = 1024, 32_768  # which keeps a program within its limits
_NUMBERS_A_BLOCK = 64  # which keeps a site's intermediate arrays small


class Screening:
    """One site's part in finding a table's preprocessing.

    `earlier` is that of a model which training starts from. It then stays as it is, except for the
    columns and categories that the present rows do not let pass. `stats` describes these rows
    together with those that are `held_out`, and with any that are unlabelled.
    """

    def __init__(
        self,
        schema: Schema,
        rows: Rows,
        rule: Rule,
        earlier: Preprocessing | None = None,
        *,
        counts_classes: bool = False,
        held_out: Rows | None = None,
        has_unlabelled: bool = False,
    ) -> None:
        self._schema, self._rows, self._rule = schema, rows, rule
        self._earlier, self._counts_classes = earlier, counts_classes
        self._held_out, self._has_unlabelled = held_out, has_unlabelled
        self._numbers = len(schema.numeric_names) + (not schema.classes)  # and a numeric label
        self._categories = sum(map(len, schema.categories.values()))

    def next_stage(self, known: Arrays) -> Release | None:
        if self._schema.classes and "classes enough" not in known:
            return self._class_stage()
        self._require_classes(known)
        if stage := self._column_stage(known):
            return stage
        self._require_columns(known)
        if self._earlier or "squares" in known:
            return None
        rows = self._coarsened(self._blanked(known))
        if "count" in known:
            sums = statistics.second_sums(rows, self._schema, known)
            if _predates_rule(known):  # beside its total, it would show what coarsening has changed
                sums["residual"][:] = 0
            return Release(SUMS, sums)
        sums = statistics.first_sums(rows, self._schema)
        sums["classes"] = self._class_counts(sums["classes"], known)
        del sums["rows"]
        return Release(SUMS, sums)

    def rows(self, known: Arrays) -> Rows:
        """Return the rows of the classes that may be trained on.

        The weights of a class are made of its rows' inputs. So where a class fails the rule, only a
        site that has enough people of it by itself keeps those rows.
        """
        rows, rule = self._rows, self._rule
        if rows.labels is None or (enough := known.get("classes enough")) is None or enough.all():
            return rows
        is_own = rule.own_figure(rule.tally_cells(rows.labels, len(enough), rows.persons))
        return rows.take(np.flatnonzero((enough | is_own)[rows.labels]))

    def training_rows(self, known: Arrays) -> Rows:
        """Return the rows to train on, once there is no further stage."""
        return self.rows(known)

    def preprocessing(self, known: Arrays) -> Preprocessing:
        """Return the preprocessing, once there is no further stage."""
        found = self._earlier or Preprocessing.from_sums(known, self._schema)
        if not self._earlier and "classes enough" in known:
            # A class that fails is weighed as if it had just enough people.
            counts = np.where(known["classes enough"], found.class_counts, self._rule.smallest)
            counts *= self._counts_classes  # only class weights need them
            found = found.model_copy(update={"class_counts": counts.tolist()})
        return found.keeping(*self._kept(known))

    def _class_stage(self) -> Release:
        rows, rule = self._rows, self._rule
        labels = np.zeros(0, np.int64) if rows.labels is None else rows.labels

        def program(totals: Totals) -> Totals:
            enough = rule.enough(totals["people"])
            usable = (enough | rule.own_figure(totals["people"])).sum() >= 2
            return {"classes enough": enough, "classes usable": usable}

        people = rule.tally_cells(labels, len(self._schema.classes), rows.persons)
        return Release(CLASS_VERDICTS, {"people": people}, program)

    def _column_stage(self, known: Arrays) -> Release | None:
        """Return the stage for the next block of columns and categories, if any is left."""
        rule = self._rule
        number = max(len(_blocks(known, name)) for name in ("numbers", "categories"))
        numbers = range(self._numbers)[number * NUMBERS_A_STAGE :][:NUMBERS_A_STAGE]
        places = range(self._categories)[number * _CATEGORIES_A_STAGE :][:_CATEGORIES_A_STAGE]
        if not (numbers or places):
            return None
        rows, own = self._summed(known), {}
        if numbers:
            values = statistics.numeric_values(rows, self._schema)[:, numbers.start : numbers.stop]
            blocks = np.split(values, range(_NUMBERS_A_BLOCK, len(numbers), _NUMBERS_A_BLOCK), 1)
            own["numbers"] = np.concatenate([rule.tally_spread(b, rows.persons) for b in blocks])
            merged = merge_rare_values(rule, values, rows.persons)
            own["third values"] = tally_third_values(rule, merged, rows.persons)
        if places:
            columns = zip(rows.categories.T, self._schema.categories.values(), strict=True)
            tallies = [rule.tally_cells(codes, len(v), rows.persons) for codes, v in columns]
            own["categories"] = np.concatenate(tallies)[places.start : places.stop]

        def program(totals: Totals) -> Totals:
            verdicts = {}
            if numbers:
                are_spread = rule.no_dominant_person(totals["numbers"])
                verdicts["numbers"] = are_spread & no_rare_third_value(rule, totals["third values"])
            if places:
                verdicts["categories"] = rule.enough(totals["categories"])
            return {f"{name} {number}": passes for name, passes in verdicts.items()}

        return Release(COLUMN_VERDICTS, own, program)

    def _summed(self, known: Arrays) -> Rows:
        """Return the rows behind the sums. Before there was a rule, no class was left out."""
        return self._rows if _predates_rule(known) else self.rows(known)

    def _kept(self, known: Arrays) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return which numbers are kept, and which values of each column of categories."""
        numbers = np.concatenate(_blocks(known, "numbers") or [np.ones(self._numbers, bool)])
        passed = np.concatenate(_blocks(known, "categories") or [np.ones(self._categories, bool)])
        columns = statistics.by_category(passed, self._schema)
        # One value alone teaches nothing, and its count would give away that of the others.
        least = 2 if self._rule.smallest and _blocks(known, "categories") else 0
        return numbers, [column & (column.sum() >= least) for column in columns]

    def _blanked(self, known: Arrays) -> Rows:
        """Return the rows with all that fails the rule as missing."""
        rows, (numbers, categories) = self._summed(known), self._kept(known)
        codes = rows.categories.copy()
        for column, kept in zip(codes.T, categories, strict=True):
            column[~kept[column]] = -1
        values = np.where(numbers[: rows.numbers.shape[1]], rows.numbers, np.nan)
        return replace(rows, numbers=values, categories=codes)

    def _coarsened(self, rows: Rows) -> Rows:
        """Return rows whose sums give nobody away, by themselves or beside those of all rows."""
        rule, schema, width = self._rule, self._schema, rows.numbers.shape[1]
        rest = self._held_out
        if not rest and (self._has_unlabelled or len(rows) < len(self._rows)):
            # The few rows that training skips would be all the rest, so k more people join them.
            people = np.arange(len(rows)) if rows.persons is None else rows.persons
            joins = np.isin(people, np.unique(people)[: rule.smallest])
            rest, rows = rows.take(np.flatnonzero(joins)), rows.take(np.flatnonzero(~joins))
        values = merge_rare_values(rule, statistics.numeric_values(rows, schema), rows.persons)
        if rest:
            others = statistics.numeric_values(rest, schema)
            for start in range(0, self._numbers, _NUMBERS_A_BLOCK):
                block = slice(start, start + _NUMBERS_A_BLOCK)
                spread = rule.tally_spread(others[:, block], rest.persons)
                values[:, block] = rule.blurred(values[:, block], spread)
        labels = values[:, width] if values.shape[1] > width else rows.labels
        return replace(rows, numbers=values[:, :width], labels=labels)

    def _class_counts(self, own: np.ndarray, known: Arrays) -> np.ndarray:
        """Return what this site adds to the counts of classes, which only class weights need."""
        if not (self._counts_classes and len(own) and (enough := known["classes enough"]).any()):
            return np.zeros_like(own)
        counts = own * enough
        # The classes that fail are counted with another, or they would follow by subtraction.
        if self._rows.labels is not None:
            counts[enough.argmax()] += np.count_nonzero(~enough[self._rows.labels])
        return np.asarray(counts)

    def _require_classes(self, known: Arrays) -> None:
        if self._schema.label and not known.get("classes usable", True):
            raise RunError(
                f"fewer than two classes of {quoted(self._schema.label.name)} have"
                f" {self._rule.smallest} people, either at one site or outside any one site. A"
                " model would give away the few that there are, so nothing was trained"
            )

    def _require_columns(self, known: Arrays) -> None:
        schema, least = self._schema, self._rule.smallest
        numbers, categories = self._kept(known)
        if not (numbers[: len(schema.numeric_names)].any() or any(map(np.any, categories))):
            raise RunError(
                f"no column varies among {least} people outside any one site, so nothing was"
                f" trained. Either there are too few rows, or {statistics.OTHER_COLUMNS}"
            )
        if schema.label and not schema.classes and not numbers[-1]:
            raise RunError(
                f"the label {quoted(schema.label.name)} varies among fewer than {least} people"
                " outside any one site, or a few lie far beyond all others. A model would give"
                " their values away, so nothing was trained: cap the label, or take its logarithm"
            )


def _predates_rule(known: Arrays) -> bool:
    """Return whether the first sum was opened before any verdict, as earlier versions did."""
    return "rows" in known


def _blocks(known: Arrays, name: str) -> list[np.ndarray]:
    """Return the verdicts of this kind that the stages so far have opened."""
    blocks: list[np.ndarray] = []
    while (key := f"{name} {len(blocks)}") in known:
        blocks.append(known[key])
    return blocks
