"""Finds each cell's place in the schema's list of values, and says how to map those with none."""

import json
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mpcfed.tables.limits import file_error
from mpcfed.tables.names import (
    code_key,
    has_left_out,
    listed,
    name_key,
    printable,
    quoted,
    value_key,
)
from mpcfed.tables.people import count_people
from mpcfed.tables.schema import Schema
from mpcfed.tables.table import Table

GAP, UNKNOWN = -1, -2
MOST_SHOWN = 200  # unknown values of one column


def category_indices(table: Table, name: str, schema: Schema) -> np.ndarray:
    """Return each row's index in the schema's list, or `GAP`, or `UNKNOWN`."""
    found = listed_indices(table, name, schema)
    if has_left_out(schema.indices(name)):  # a model's file does not name its rare categories
        found[found == UNKNOWN] = GAP
    if (found == UNKNOWN).any() and (index := _index_for_rare(table, name, schema)) is not None:
        found[_is_rare(table, name, schema, found == UNKNOWN)] = index
    return found


def listed_indices(table: Table, name: str, schema: Schema) -> np.ndarray:
    """Return what `category_indices` does, before the site's choice for rare values is applied."""
    column, indices = table.column(name), schema.indices(name)
    key, usual = value_key, column.canonical
    if schema.holds_codes(name):
        # pandas writes whole numbers as `2155.0` where their column has a gap.
        dotted = any("." in value for value in indices)
        key, usual = code_key, column.written if dotted else column.written.str.strip_suffix(".0")
    by_key = {key(value): index for value, index in indices.items()}

    def index(text: str | None, canonical: str | None, missing: bool) -> int:
        if text is None or canonical is None:
            return GAP
        # A value that the schema lists is a category, even if it is `NA`.
        otherwise = by_key.get(key(text), GAP if missing else UNKNOWN)
        return by_key.get(key(canonical), otherwise)

    spelled = zip(column.values, usual, column.missing, strict=True)
    found = np.array([index(*value) for value in spelled], np.int32)
    return np.asarray(found.take(table.own(column.codes)))


def unknown_values(
    table: Table, schema: Schema, indices: Mapping[str, np.ndarray | None]
) -> list[str]:
    """Return a line for each column with unknown values, which lists them and says what to do."""
    lines, with_rare = [], []
    for name, found in indices.items():
        if found is None or not (unknown := found == UNKNOWN).any():
            continue
        cause = f"is not among the schema's values: {listed(schema.indices(name))}"
        if schema.holds_codes(name):
            cause += "; codes are compared as they are written, zeros included"
        sentences = [str(table.error(name, unknown, cause))]
        rare = _is_rare(table, name, schema, unknown)
        if seldom := written_values(table, name, rare):
            few = f"Fewer than {table.smallest_cell} people here"
            sentences.append(
                f"{few} have {listed(seldom, MOST_SHOWN)}: if any is your spelling of one of the"
                " schema's values, map it under `values`"
            )
            with_rare.append(name)
        if common := written_values(table, name, unknown & ~rare):
            sentences.append(advice_to_map(name, common))
        lines.append(". ".join(sentences))
    if with_rare:
        lines.append(advice_on_rare_values([*table.options.rare_as_missing, *with_rare]))
    return lines


def advice_to_map(name: str, values: Sequence[str]) -> str:
    pairs = ", ".join(f'{toml_text(value[:200])} = "..."' for value in values[:MOST_SHOWN])
    return (
        "Unless the organiser adds these values to the schema, put this line under [table] in"
        ' site.toml, and fill in the schema\'s value for each, or "" for a gap:'
        f" values.{toml_text(name)} = {{ {pairs} }}{' and more' * (len(values) > MOST_SHOWN)}"
    )


def advice_on_rare_values(names: Iterable[str]) -> str:
    return (
        "For rare values that the schema lacks to count as missing, put this line under [table] in"
        f" site.toml: rare_as_missing = [{', '.join(map(toml_text, dict.fromkeys(names)))}]"
    )


def _index_for_rare(table: Table, name: str, schema: Schema) -> int | None:
    """Return what the site has chosen for this column's rare values, if it has."""
    key = code_key if schema.holds_codes(name) else value_key
    for column, chosen in table.options.rare_as.items():
        if name_key(column) == name_key(name):
            for value, index in schema.indices(name).items():
                if key(value) == key(chosen):
                    return index
            cause = f"rare_as names {quoted(chosen)}, which is not a value of {quoted(name)}"
            raise file_error(table.path, f"{cause} in the schema: {listed(schema.indices(name))}")
    return GAP if name_key(name) in map(name_key, table.options.rare_as_missing) else None


def _is_rare(table: Table, name: str, schema: Schema, unknown: np.ndarray) -> np.ndarray:
    """Return which of the unknown rows hold a value that too few people here have."""
    column = table.column(name)
    if schema.holds_codes(name):
        ranks = column.written.str.to_lowercase().rank("dense").fill_null(0).to_numpy()
    else:
        ranks = column.ranks
    values = ranks.astype(np.int64)[table.own(column.codes)]
    people = count_people(table, schema.person, np.where(unknown, values, -1), len(ranks) + 1)
    return np.asarray(unknown & (people[values] < table.smallest_cell))


def written_values(table: Table, name: str, rows: np.ndarray) -> list[str]:
    """Return the different values in these rows, sorted, with one spelling for each."""
    column = table.column(name)
    values = column.written.gather(np.unique(table.own(column.codes)[rows])).sort()
    return [value for _, value in sorted({code_key(value): value for value in values}.items())]


def toml_text(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False))
