"""Reads the files that people edit, and writes every file whole or not at all."""

import errno
import os
import secrets
import tomllib
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import charset_normalizer
from pydantic import BaseModel, ConfigDict, ValidationError

from mpcfed.errors import InputError, LocalError
from mpcfed.federation.resources import in_words
from mpcfed.federation.toml_limits import limit_passed

MAX_TOML_BYTES = 1 << 24
_MOST_PROBLEMS, _LONGEST_TEXT = 50, 500  # of a message about one file
Model = TypeVar("Model", bound=BaseModel)


class Settings(BaseModel):
    """A misspelt key is an error, never a silent default."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True
    )


def as_text(raw: bytes, encoding: str | None = None) -> str | None:
    # Left to choose among all code pages, the detector takes Danish letters for Baltic ones.
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "utf_32", "cp1252"]
    # These files are not prose, so its scores say little. Almost any bytes pass as Windows-1252.
    matches = charset_normalizer.from_bytes(
        raw, cp_isolation=encodings, threshold=float("inf"), preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    return None if match is None else str(match)


def read_toml(path: Path) -> dict[str, Any]:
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
    if excess := limit_passed(text):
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


def validate(model: type[Model], data: Mapping[str, Any], where: str) -> Model:
    """The settings, or one error that lists every problem."""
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
    """Unlike a rename, a link fails if another process has taken the name in the meantime."""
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


def sync_folder(folder: Path) -> None:
    """A file's own sync does not cover its name, which a power cut could take back."""
    with suppress(OSError):  # Windows and some file systems have no such call
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
