"""Reads the files that people edit, and writes every file whole or not at all."""

import errno
import os
import re
import secrets
import sys
import tomllib
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import charset_normalizer
from pydantic import BaseModel, ConfigDict, ValidationError

from mpcfed.errors import InputError, LocalError
from mpcfed.federation.resources import in_words

MAX_TOML_BYTES = 1 << 24
_MOST_PROBLEMS, _LONGEST_TEXT = 50, 500  # these bound the message about one file


MAX_MARKS = 2_000_000  # line breaks, commas, quotes, backslashes and comment signs
MAX_KEYS = 250_000  # each part of a key, each table and each list counts, as does a decimal point
MAX_DEPTH = 16  # the parts of one key, and lists or tables within each other
MAX_WORD = 1000  # the characters of a number, or of a key without quotes

# A closing quote is optional, so that nothing is ever tried twice. The parser reports a lost one.
_TEXT_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]+|\\.|"(?!""))*"{0,5}'''
    r"""|'''(?:[^']+|'(?!''))*'{0,5}"""
    r"""|"(?:[^"\\\n]+|\\.)*"?"""
    r"""|'[^'\n]*'?"""
    r"|#[^\n]*",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"(?:\.[\w \t-]*){{{MAX_DEPTH}}}")
_LONG_WORD = re.compile(rf"(?<!\w)\w{{{MAX_WORD + 1}}}")


class Settings(BaseModel):
    """The base of all settings that people write. A misspelt key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True
    )


def as_text(raw: bytes, encoding: str | None = None) -> str | None:
    """Decode a file as an editor may have saved it, or return None if it is not text."""
    # Left to choose among all code pages, the detector takes Danish letters for Baltic ones.
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "utf_32", "cp1252"]
    # These files are not prose, so its scores say little. Almost any bytes pass as Windows-1252.
    matches = charset_normalizer.from_bytes(
        raw, cp_isolation=encodings, threshold=float("inf"), preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    return None if match is None else str(match)


def read_toml(path: Path) -> dict[str, Any]:
    """Return the content of a TOML file, or raise an InputError that says how to mend it."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_TOML_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_TOML_BYTES:
        raise InputError(f"{path} is larger than {MAX_TOML_BYTES >> 20} MiB")
    text = as_text(raw)
    if text is None:
        raise InputError(f"{path} is not text: save it as UTF-8")
    if excess := exceeded_limit(text):
        raise InputError(f"{path} holds {excess}")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = (
            "It holds non-breaking spaces, as e-mail adds them: send the file as an attachment"
            if "\xa0" in text
            else "Text needs straight quotes, and a Windows path single ones, as in"
            " 'C:\\data\\rows.csv'"
        )
        raise InputError(f"{path} is not valid TOML: {_shortened(str(error))}. {hint}") from None


def validate[Model: BaseModel](model: type[Model], data: Mapping[str, Any], where: str) -> Model:
    """Return the data as the model's settings, or raise one error that lists every problem."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        lines = []
        for problem in error.errors(include_input=False, include_url=False)[:_MOST_PROBLEMS]:
            place = ".".join(str(p + 1 if isinstance(p, int) else p) for p in problem["loc"])
            unknown = problem["type"] == "extra_forbidden"
            cause = "no such setting" if unknown else problem["msg"].removeprefix("Value error, ")
            lines.append(": ".join(filter(None, (where, _shortened(place), _shortened(cause)))))
        if (more := error.error_count() - len(lines)) > 0:
            lines.append(f"and {more:,} more problems")
        raise InputError("\n".join(lines)) from None


def _shortened(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}...{text[-half:]}"


def replace_file(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Write one file whole, in place of any that has its name."""
    write_files({path: data}, replace=True, durable=durable)


def write_files(
    files: Mapping[Path, bytes],
    *,
    replace: bool = False,
    durable: bool = True,
    secret: Collection[Path] = (),
) -> None:
    """Write all of the files whole, or leave none of them, nor any folder made for them.

    Each is written under a temporary name, and none gets its own until all are on the disk. Only
    the owner may read a secret file, or enter a folder that is made for one.
    """
    drafts: dict[Path, Path] = {}
    secret, private_folders = set(secret), {path.parent for path in secret}
    try:
        with ExitStack() as undo:
            for path, data in files.items():
                _make_folder(path.parent, path.parent in private_folders, undo)
                if not replace:
                    require_new(path)
                elif path.is_dir():
                    raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
                drafts[path] = path.parent / f"{path.name[:32]}.{secrets.token_hex(4)}.partial"
                undo.callback(_remove, drafts[path])
                _write(drafts[path], data, 0o600 if path in secret else 0o666, durable=durable)
            for path, draft in drafts.items():
                is_new = not os.path.lexists(path)
                draft.replace(path) if replace else _rename_to_new(draft, path)
                if is_new:
                    undo.callback(_remove, path)
            undo.pop_all()
    except OSError as error:
        raise LocalError(f"cannot write {path}: {in_words(error)}") from None
    for folder in {path.parent for path in files} if durable else ():
        sync_folder(folder)


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and is never overwritten: move it first")


def _make_folder(folder: Path, private: bool, undo: ExitStack) -> None:
    if not folder.exists():
        _make_folder(folder.parent, False, undo)
        folder.mkdir(0o700 if private else 0o777, exist_ok=True)
        undo.callback(_remove, folder)


def _write(path: Path, data: bytes, mode: int, *, durable: bool) -> None:
    with open(path, "xb", opener=partial(os.open, mode=mode)) as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def _rename_to_new(draft: Path, path: Path) -> None:
    """Give a draft its name by a link, which fails if another process has taken that name."""
    try:
        path.hardlink_to(draft)
    except OSError:  # or else the file system has no links, as on a memory stick
        require_new(path)
        draft.rename(path)
    else:
        _remove(draft)


def _remove(path: Path) -> None:
    with suppress(OSError):  # the error that led here matters more
        path.rmdir() if path.is_dir() else path.unlink()


def sync_file(descriptor: int) -> None:
    """Wait until an open file's content is on the disk itself."""
    if sys.platform == "darwin":  # where a plain fsync leaves it in the drive's cache
        import fcntl

        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    getattr(os, "fdatasync", os.fsync)(descriptor)


def sync_folder(folder: Path) -> None:
    """Put a folder's names on the disk. A file's own sync does not cover its name."""
    with suppress(OSError):  # Windows and some file systems have no such call
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def exceeded_limit(text: str) -> str | None:
    """Return the limit that TOML text exceeds, in words, or None if it is safe to parse.

    The parser's cost grows with the square of a key's parts, while this check takes linear time.
    """
    if sum(map(text.count, "\n,\"'\\#")) > MAX_MARKS:
        return f"more than the limit of {MAX_MARKS:,} line breaks, commas and quotes"
    bare = _TEXT_OR_COMMENT.sub(" ", text)
    if sum(map(bare.count, ".=[]{}")) > MAX_KEYS:
        return f"more than the limit of {MAX_KEYS:,} keys and brackets"
    if _LONG_WORD.search(bare):
        return f"a key or a number of more than the limit of {MAX_WORD:,} characters"
    if _LONG_KEY.search(bare):
        return f"a key of more than the limit of {MAX_DEPTH} parts"
    depths = accumulate(1 if mark in "[{" else -1 for mark in re.findall(r"[][{}]", bare))
    if max(depths, default=0) > MAX_DEPTH:
        return f"lists or tables nested deeper than the limit of {MAX_DEPTH} levels"
    return None
