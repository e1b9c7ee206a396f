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
# A row with no more possible values than this is shared by many people, as "male, smoker" is.
_COMMON_COMBINATIONS = 64


def hold_out(rows: Rows, schema: Schema, fraction: float, seed: int) -> tuple[Rows, Rows]:
    """Return the training rows and the held-out rows.

    Each row's side follows from the seed and its own identity, so no other row can move it, and a
    person is on the same side at every site. A larger fraction holds out the same rows and more.
    """
    if not 0 <= fraction < 1:
        raise InputError(f"the held-out fraction must be at least 0 and below 1, not {fraction}")
    held = np.zeros(len(rows), bool)
    if fraction:
        held = draw_lots(identities(rows, schema), "held out", seed) < fraction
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

    These are the rows of one person or, with no person column, rows with the same features. Equal
    rows that say too little to be one person's record are numbered instead, each class apart.
    """
    if rows.persons is not None:
        return np.column_stack([rows.persons, np.zeros(len(rows), np.int64)])
    # The label is left out. Otherwise a model would be scored on features that it had been
    # trained on with the other label, and correcting a label would move its row.
    found = np.column_stack([_row_codes(_features(rows, schema)), np.zeros(len(rows), np.int64)])
    common = np.flatnonzero(_is_common(rows, schema))
    codes = _row_codes(np.column_stack([found[common, 0], _label_codes(rows, schema)[common]]))
    order = np.argsort(codes, kind="stable")
    copy_numbers = np.arange(len(order)) - np.searchsorted(codes[order], codes[order])
    found[common[order]] = np.column_stack([codes[order], copy_numbers])
    return found


def draw_lots(identities: np.ndarray, purpose: str, seed: int) -> np.ndarray:
    """Return a number in [0, 1) for each identity, independent of any other purpose's."""
    key = hashlib.sha256(f"{purpose} {seed}".encode()).digest()
    # An identity is one block, so the cipher serves as a keyed hash of all rows at once.
    cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()  # noqa: S305
    blocks = np.frombuffer(cipher.update(identities.astype("<i8").tobytes()), "<u8")
    return np.asarray((blocks[::2] >> np.uint64(11)) / 2**53)


def table_digest(rows: Rows, schema: Schema) -> str:
    """Return a digest that is the same for the same rows in any order and any file format."""
    columns = [_label_codes(rows, schema), *([] if rows.persons is None else [rows.persons])]
    codes = _row_codes(np.column_stack([_features(rows, schema), *columns]))
    return hashlib.sha256(np.sort(codes).astype("<i8").tobytes()).hexdigest()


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


def _is_common(rows: Rows, schema: Schema) -> np.ndarray:
    """Return whether each row has so few possible values that many people would share it.

    A whole number n counts as one of n + 1 possible values, and a fraction as one of many.
    """
    combinations = np.ones(len(rows))
    for values, places in zip(schema.categories.values(), rows.categories.T, strict=True):
        combinations[places >= 0] *= len(values)
        combinations.clip(max=_COMMON_COMBINATIONS + 1, out=combinations)
    for numbers in rows.numbers.T:
        if not (combinations <= _COMMON_COMBINATIONS).any():
            break
        choices = np.where(numbers == np.rint(numbers), abs(numbers) + 1, np.inf)
        combinations *= np.where(np.isnan(numbers), 1, choices.clip(2, _COMMON_COMBINATIONS + 1))
        combinations.clip(max=_COMMON_COMBINATIONS + 1, out=combinations)
    return combinations <= _COMMON_COMBINATIONS


def _row_codes(matrix: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each row of the matrix."""
    data, width = matrix.astype("<i8", copy=False).tobytes(), 8 * matrix.shape[1]
    return _hashes(data[row * width : (row + 1) * width] for row in range(len(matrix)))


def _hashes(items: Iterable[bytes]) -> np.ndarray:
    digests = b"".join([hashlib.blake2b(item, digest_size=8).digest() for item in items])
    return np.frombuffer(digests, "<i8").astype(np.int64)
