"""Makes one schema from the sites' descriptions, and says where they disagree.

Listing both `K` and `Female` would let every table pass `check`, and give wrong results. So what
may be another spelling of something else is left out, until its site maps it or the organiser
accepts it. Where the sites are evenly divided, the one that is named first decides.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from mpcfed.errors import InputError
from mpcfed.federation.files import validate
from mpcfed.tables.drafting import Draft
from mpcfed.tables.names import code_key, listed, name_key, quoted, value_key
from mpcfed.tables.schema import Schema
from mpcfed.tables.site_columns import SiteColumns

_MOST_SHOWN = 40


@dataclass(frozen=True)
class _Described:
    """One column, as one site describes it or as the schema has it."""

    name: str
    kind: str  # numbers, dates, categories or persons
    values: tuple[str, ...] = ()  # its categories, or the levels of a number
    codes: bool = False


def merge_descriptions(
    descriptions: Sequence[SiteColumns],
    *,
    earlier: Schema | None = None,
    accept: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> Draft:
    """Return the merged schema, with a note on each disagreement.

    All that an `earlier` schema has is kept, in its order. A column named in `accept` is kept with
    every site's values, and one named in `ignore` is left out.
    """
    sites = {each.name: _columns_of(each.columns) for each in descriptions}
    if len(sites) < len(descriptions):
        twice = Counter(each.name for each in descriptions).most_common(1)[0][0]
        raise InputError(f"two of the descriptions are from {twice}")
    kept = _columns_of(earlier) if earlier else {}
    keys = dict.fromkeys([*kept, *sorted({key for own in sites.values() for key in own})])
    for name in (*accept, *ignore):
        if name_key(name) not in keys:
            raise InputError(f"no description has a column named {quoted(name)}")
    accepted, ignored = set(map(name_key, accept)), set(map(name_key, ignore))
    notes: list[str] = []
    merged = []
    for key in (key for key in keys if key not in ignored):
        held = {site: own[key] for site, own in sites.items() if key in own}
        is_usual = not earlier and _is_most(list(held), list(sites))
        is_person = any(column.kind == "persons" for column in held.values())
        if key in kept or key in accepted or is_usual or (is_person and not earlier):
            merged.append(_merged_column(held, kept.get(key), key in accepted, notes))
    merged = _with_one_person(merged, sites)
    notes = _notes_on_names(merged, sites, ignored) + notes
    return Draft(_as_schema(merged, earlier), notes)


def _columns_of(schema: Schema) -> dict[str, _Described]:
    plain = schema.with_columns()
    columns = [_Described(name, "numbers", plain.levels.get(name, ())) for name in plain.numbers]
    columns += [_Described(name, "dates") for name in plain.dates]
    for name, values in plain.categories.items():
        columns.append(_Described(name, "categories", values, plain.holds_codes(name)))
    if plain.person:
        columns.append(_Described(plain.person, "persons"))
    return {name_key(column.name): column for column in columns}


def _is_most(some: Sequence[str], sites: Sequence[str]) -> bool:
    return 2 * len(some) + (sites[0] in some) > len(sites)


def _merged_column(
    held: Mapping[str, _Described], earlier: _Described | None, accepted: bool, notes: list[str]
) -> _Described:
    """Return the column that the schema gets, and add the sites' disagreements to the notes."""
    if earlier is None:
        kinds = Counter(column.kind for column in held.values())
        kind = "persons" if "persons" in kinds else kinds.most_common(1)[0][0]
        names = Counter(column.name for column in held.values())
        column = _Described(names.most_common(1)[0][0], kind)
    else:
        column = earlier
    alike = {site: own for site, own in held.items() if own.kind == column.kind}
    for site, own in held.items():
        if site not in alike and column.kind != "persons":
            shown = f" ({listed(own.values)})" if own.values else ""
            notes.append(
                f"{quoted(column.name)} holds {column.kind} in the schema, but {own.kind}{shown} at"
                f" {site}, which must map them under `values`."
            )
    if earlier is None:
        column = replace(column, codes=any(own.codes for own in alike.values()))
    lists = {site: own.values for site, own in alike.items() if own.values}
    is_number = column.kind == "numbers"
    has_levels = bool(column.values) if earlier else _is_most(list(lists), list(alike))
    if not lists or (is_number and not has_levels):
        return column
    # Codes and counts have no translations, but a yes and a no can be 0 and 1, or 1 and 2.
    takes_all = accepted or column.codes or (is_number and max(map(len, lists.values())) > 2)
    return replace(column, values=_merged_values(column, lists, takes_all, notes))


def _merged_values(
    column: _Described, lists: Mapping[str, tuple[str, ...]], takes_all: bool, notes: list[str]
) -> tuple[str, ...]:
    """Return the values that most sites have, and any further ones of a site that has all those.

    A site that both lacks a value and has one of its own may only spell it otherwise.
    """
    key: Callable[[str], Hashable] = code_key if column.codes else value_key
    sites = {site: {key(value): value for value in values} for site, values in lists.items()}
    values = {key(value): value for value in column.values}
    if not values:
        for own in sites.values():
            for each in own.keys() - values.keys():
                if _is_most([site for site in sites if each in sites[site]], list(sites)):
                    values[each] = own[each]
    for site, own in sites.items():
        extra = {each: value for each, value in own.items() if each not in values}
        if extra and (takes_all or values.keys() <= own.keys()):
            if values and column.kind == "categories":
                shown = listed(extra.values(), _MOST_SHOWN)
                notes.append(f"Added {shown} to {quoted(column.name)}, from {site}.")
            values |= extra
    for site, own in sites.items():
        if unlisted := [value for each, value in own.items() if each not in values]:
            lacked = sorted(value for each, value in values.items() if each not in own)
            notes.append(
                f"In {quoted(column.name)}, {site} has {listed(unlisted, _MOST_SHOWN)} but not"
                f" {listed(lacked, _MOST_SHOWN)}. If these are other spellings, it must map them"
                " under `values`. If they are values of their own, name the column with --accept."
            )
    return (*column.values, *sorted(set(values.values()) - set(column.values), key=code_key))


def _with_one_person(
    columns: list[_Described], sites: Mapping[str, Mapping[str, _Described]]
) -> list[_Described]:
    """Keep the name that most sites have for their person column."""
    persons = [column for column in columns if column.kind == "persons"]
    order = [name_key(c.name) for own in sites.values() for c in own.values() if c in persons]
    usual = Counter(order).most_common(1)[0][0] if order else None
    return [c for c in columns if len(persons) < 2 or c not in persons or name_key(c.name) == usual]


def _notes_on_names(
    merged: Sequence[_Described], sites: Mapping[str, Mapping[str, _Described]], ignored: set[str]
) -> list[str]:
    notes, names = [], {name_key(column.name): column.name for column in merged}
    for site, own in sites.items():
        if lacked := [name for key, name in names.items() if key not in own]:
            notes.append(
                f"{site} describes no {listed(lacked, _MOST_SHOWN)}. If it has other names for"
                " them, it must give those under `columns`; if it lacks one, use --ignore."
            )
        if extra := [c.name for key, c in own.items() if key not in names and key not in ignored]:
            notes.append(
                f"Left out {listed(extra, _MOST_SHOWN)} of {site}. To keep one, use --accept."
            )
    return notes


def _as_schema(columns: Sequence[_Described], earlier: Schema | None) -> Schema:
    def named(kind: str) -> dict[str, tuple[str, ...]]:
        return {column.name: column.values for column in columns if column.kind == kind}

    numbers, bounds = named("numbers"), earlier.bounds if earlier else {}
    parts = {
        "numbers": list(numbers),
        "dates": list(named("dates")),
        "person": next(iter(named("persons")), None),
        "categories": named("categories"),
        "codes": [column.name for column in columns if column.codes],
        "levels": {name: values for name, values in numbers.items() if values},
        "bounds": {name: ends for name, ends in bounds.items() if name in numbers},
    }
    schema = validate(Schema, parts, "the merged schema")
    if not schema.column_names:
        raise InputError("the sites have no column in common: map their names under `columns`")
    label = earlier and earlier.label
    if not label or label.name not in schema.column_names:
        return schema
    if label.kind == "multiclass":  # which stays one even with two classes
        others = schema.model_dump()
        classes = others["categories"].pop(label.name)
        return Schema.model_validate(others | {"label": dict(label, classes=classes)})
    return schema.for_job(label.name, label.classes[1] if label.classes else None)
