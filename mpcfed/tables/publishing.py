"""Makes a drafted schema fit for others to see: it lists only values that enough people have."""

import numpy as np

from mpcfed.tables.categories import advice_on_rare_values, listed_indices, toml_text
from mpcfed.tables.classes import says_yes_or_no
from mpcfed.tables.drafting import Draft
from mpcfed.tables.encoding import quantities
from mpcfed.tables.limits import file_error
from mpcfed.tables.names import listed, quoted
from mpcfed.tables.people import count_people
from mpcfed.tables.profile import FEW_VALUES
from mpcfed.tables.schema import Label, Schema
from mpcfed.tables.table import Table


def publishable(table: Table, schema: Schema, positive: str | None = None) -> tuple[Table, Draft]:
    """Take the values that fewer than `table.smallest_cell` people have out of a drafted schema.

    The table that is returned fits the new schema, as its options say what those values count as.
    `positive` is a class that the user has named, and that is therefore no finding of the draft.
    """
    every = schema.with_columns()
    written = table.as_written(every.code_columns)
    common = {name: _common_values(written, name, every) for name in every.categories}
    with_rare = [name for name in common if common[name] != every.categories[name]]
    left_out = [name for name in schema.categories if not common[name]]
    parts = schema.model_dump()
    parts["categories"] = {name: common[name] for name in schema.categories if common[name]}
    parts["codes"] = [name for name in every.code_columns if name not in left_out]
    as_missing = [name for name in with_rare if name in parts["categories"]]
    rare_as = {}
    if (label := schema.label) and label.name in with_rare:
        parts["label"] = label = _label_without_rare(table, label, common[label.name], positive)
        if label.kind == "multiclass":
            as_missing.append(label.name)
        elif label != schema.label:
            rare_as[label.name] = label.classes[0]
    few = f"fewer than {table.smallest_cell} people"
    notes = [f"Left out {quoted(name)}: {few} have each of its values." for name in left_out]
    if as_missing:
        notes.append(f"Values that {few} have are not listed, in {listed(as_missing)}.")
    return table.with_rare_choices(as_missing, rare_as), Draft(Schema.model_validate(parts), notes)


def advice_for_drafter(table: Table) -> list[str]:
    """Return the lines that the site of a table from `publishable` needs in its site.toml."""
    options = table.options
    lines = [advice_on_rare_values(options.rare_as_missing)] if options.rare_as_missing else []
    return lines + [
        "For the label's rare values to count as its first class, put this line under [table] in"
        f" site.toml: rare_as.{toml_text(name)} = {toml_text(value)}"
        for name, value in options.rare_as.items()
    ]


def with_levels(table: Table, schema: Schema) -> Schema:
    """Add the levels of each column of a few whole numbers, so that a job can predict it."""
    levels: dict[str, tuple[str, ...]] = {}
    for name in schema.numbers:
        numbers = quantities(table, name, "decimal").to_numpy()
        filled = ~np.isnan(numbers)
        if len(np.unique(numbers[:1000])) > FEW_VALUES + 1 or np.any(numbers[filled] % 1):
            continue
        values = np.unique(numbers[filled])
        if len(values) > FEW_VALUES:
            continue
        groups = np.where(filled, np.searchsorted(values, numbers), -1)
        people = count_people(table, schema.person, groups, len(values))
        common = [str(int(value)) for value in values[people >= table.smallest_cell]]
        if common and set(common) <= {"0", "1"}:
            levels[name] = ("0", "1")  # whether or not anybody here has the other
        elif len(common) > 1 and 2 * people[people >= table.smallest_cell].sum() > people.sum():
            levels[name] = tuple(common)
    return schema.model_copy(update={"levels": levels})


def _common_values(table: Table, name: str, schema: Schema) -> tuple[str, ...]:
    values = schema.categories[name]
    people = count_people(table, schema.person, listed_indices(table, name, schema), len(values))
    return tuple(v for v, count in zip(values, people, strict=True) if count >= table.smallest_cell)


def _label_without_rare(
    table: Table, label: Label, common: tuple[str, ...], positive: str | None
) -> Label:
    """Return the label with no rare value. Those of a binary label join its first class."""
    if label.kind == "multiclass" and len(common) >= 2:
        return Label(name=label.name, kind="multiclass", classes=common)
    if label.kind == "binary" and not label.negative and all(map(says_yes_or_no, label.classes)):
        return label
    last = label.classes[-1]
    if label.kind == "binary" and (positive or last in common):
        rest = f"not {last}"
        others = [value for value in common if value not in (last, rest)]
        negative = (*others, rest) if others else None
        return Label(name=label.name, kind="binary", classes=(rest, last), negative=negative)
    raise file_error(
        table.path,
        f"the label {quoted(label.name)} lacks two classes that {table.smallest_cell} people have,"
        " and a draft lists no other. Name the class to detect with --positive, or write a schema",
    )
