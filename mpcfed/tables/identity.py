"""Tells rows and people apart by what they hold, and so decides which of them are held out.

Everything here depends on one row alone, so sorting a table, or adding and removing other rows,
changes nothing. None of it is secret: whoever has a row and the seed can draw its lot.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from mpcfed.errors import InputError
from mpcfed.tables.schema import Rows, Schema

# A spreadsheet saves 15 digits of a number's 17, so a row is known by its first 7 or so.
_DROPPED_BITS = 29
# A row with no more bits than this is shared by many people, as "male, smoker" is.
_COMMON_BITS = 6
_FRACTION_BITS = 20  # what a number that is not whole is taken to say
_GOLDEN_STEP = (5**0.5 - 1) / 2  # any run of its multiples lies evenly between 0 and 1


def hold_out(rows: Rows, schema: Schema, fraction: float, seed: int) -> tuple[Rows, Rows]:
    """Return the training rows and the held-out rows."""
    return two_sides(rows, is_held_out(identities(rows, schema), fraction, seed))


def is_held_out(identities: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return each row's side, which follows from the seed and its own identity.

    So no other row can move it, and a person is on the same side at every site. A larger fraction
    holds out the same rows and more.
    """
    if not 0 <= fraction < 1:
        raise InputError(f"the held-out fraction must be at least 0 and below 1, not {fraction}")
    return draw_lots(identities, "held out", seed) < fraction


def two_sides(rows: Rows, held: np.ndarray) -> tuple[Rows, Rows]:
    if held.all():
        raise InputError(
            f"a site has only {len(rows):,} rows, and every one of them was drawn to be held out."
            " Lower held_out, or give the site more rows"
        )
    return rows.take(np.flatnonzero(~held)), rows.take(np.flatnonzero(held))


def text_codes(texts: Iterable[str]) -> np.ndarray:
    """Return a 64-bit hash of each text, whatever its letter case."""
    return _hashes(text.casefold().encode() for text in texts)


def identities(rows: Rows, schema: Schema) -> np.ndarray:
    """Return two integers for each row, which are equal for rows that must stay together.

    These are the rows of one person or, with no person column, rows with the same features. But a
    row that recurs more often than one person's record would is a combination that many share. Its
    further copies are numbered from 1, each class apart, and the second integer is that number.
    """
    if rows.persons is not None:
        return np.column_stack([rows.persons, np.zeros(len(rows), np.int64)])
    # The label is left out. Otherwise a model would be scored on features that it had been
    # trained on with the other label, and correcting a label would move its row.
    features = _row_codes(_features(rows, schema))
    cells = features + _label_codes(rows, schema) + 1
    copies = _copy_numbers(cells)
    # The more a row says, the more of its copies are taken to be one person's.
    together = 2 * np.ceil(_bits(rows, schema) - _COMMON_BITS - 1e-9).clip(0).astype(np.int64)
    numbers = (copies - together).clip(0)
    return np.column_stack([np.where(numbers > 0, cells, features), numbers])


def draw_lots(identities: np.ndarray, purpose: str, seed: int) -> np.ndarray:
    """Return a number in [0, 1) for each identity, independent of any other purpose's.

    The lots of numbered copies are evenly spread, so that each side gets its part of them.
    """
    key = hashlib.sha256(f"{purpose} {seed}".encode()).digest()
    # An identity is one block, so the cipher serves as a keyed hash of all rows at once.
    cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()  # noqa: S305
    blocks = np.frombuffer(cipher.update((identities * [1, 0]).astype("<i8").tobytes()), "<u8")
    return np.asarray(
        ((blocks[::2] >> np.uint64(11)) / 2**53 + identities[:, 1] * _GOLDEN_STEP) % 1
    )


def table_digest(rows: Rows, schema: Schema) -> np.ndarray:
    """Return a digest that is the same for the same rows in any order and any file format."""
    columns = [_label_codes(rows, schema), *([] if rows.persons is None else [rows.persons])]
    codes = _row_codes(np.column_stack([_features(rows, schema), *columns]))
    return np.frombuffer(hashlib.sha256(np.sort(codes).astype("<i8").tobytes()).digest(), np.uint8)


def person_hashes(rows: Rows, schema: Schema, columns: Iterable[str], key: bytes) -> np.ndarray:
    """Return for each row a keyed hash of all that its person has in these columns."""
    places = {name: i for i, name in enumerate([*schema.numeric_names, *schema.categories])}
    cells = _features(rows, schema)[:, [places[name] for name in columns if name in places]]
    if rows.persons is None:
        codes = _row_codes(cells, key)
        return np.asarray(codes + _copy_numbers(codes))
    people, person_of_row = np.unique(rows.persons, return_inverse=True)
    totals = np.zeros(len(people), np.int64)
    np.add.at(totals, person_of_row, _row_codes(np.column_stack([rows.persons, cells]), key))
    return np.asarray(totals[person_of_row])


def _copy_numbers(codes: np.ndarray) -> np.ndarray:
    """Number the copies of each code from 1."""
    order, copies = np.argsort(codes, kind="stable"), np.empty(len(codes), np.int64)
    copies[order] = 1 + np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return copies


def _features(rows: Rows, schema: Schema) -> np.ndarray:
    # A category goes by its text, since its place in the schema's list depends on the others.
    categories = [
        np.append(text_codes(values), 0)[places]
        for values, places in zip(schema.categories.values(), rows.categories.T, strict=True)
    ]
    return np.column_stack([_number_codes(rows.numbers), *categories])


def _label_codes(rows: Rows, schema: Schema) -> np.ndarray:
    if rows.labels is None:
        return np.zeros(len(rows), np.int64)
    return text_codes(schema.classes)[rows.labels] if schema.classes else _number_codes(rows.labels)


def _number_codes(numbers: np.ndarray) -> np.ndarray:
    bits = (numbers + 0.0).view(np.int64)
    return np.where(np.isnan(numbers), -1, (bits + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS)


def _bits(rows: Rows, schema: Schema) -> np.ndarray:
    """Estimate how much each row says. A whole number n counts as one of n + 1 possible values."""
    bits = np.zeros(len(rows))
    for values, places in zip(schema.categories.values(), rows.categories.T, strict=True):
        bits[places >= 0] += np.log2(len(values))
    for numbers in rows.numbers.T:
        own = np.where(numbers == np.rint(numbers), np.log2(abs(numbers) + 1), _FRACTION_BITS)
        bits += np.where(np.isnan(numbers), 0, own.clip(1))
    return bits


def _row_codes(matrix: np.ndarray, key: bytes = b"") -> np.ndarray:
    """Return a 64-bit hash of each row of the matrix."""
    data, width = matrix.astype("<i8", copy=False).tobytes(), 8 * matrix.shape[1]
    return _hashes((data[row * width : (row + 1) * width] for row in range(len(matrix))), key)


def _hashes(items: Iterable[bytes], key: bytes = b"") -> np.ndarray:
    digests = b"".join([hashlib.blake2b(item, digest_size=8, key=key).digest() for item in items])
    return np.frombuffer(digests, "<i8").astype(np.int64)
