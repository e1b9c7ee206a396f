"""Reads the files that people edit, and writes so that a crash leaves the old file whole."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import charset_normalizer
from pydantic import BaseModel, ConfigDict, ValidationError

from mpcfed.errors import InputError, LocalError

MAX_TOML_BYTES = 1 << 24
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
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = (
            "It holds non-breaking spaces, as e-mail adds them: send the file as an attachment"
            if "\xa0" in text
            else "Text needs straight quotes, and a Windows path single ones, as in"
            " 'C:\\data\\rows.csv'"
        )
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from None


def validate(model: type[Model], data: Mapping[str, Any], where: str) -> Model:
    """The settings, or one error that lists every problem."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        lines = []
        for problem in error.errors(include_input=False):
            place = ".".join(str(p + 1 if isinstance(p, int) else p) for p in problem["loc"])
            unknown = problem["type"] == "extra_forbidden"
            cause = "no such setting" if unknown else problem["msg"].removeprefix("Value error, ")
            lines.append(": ".join(filter(None, (where, place, cause))))
        raise InputError("\n".join(lines)) from None


def replace_file(path: Path, data: bytes, *, durable: bool = True) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
        if durable:
            sync_folder(path.parent)
    except OSError as error:
        if partial.is_file():
            partial.unlink()
        raise LocalError(f"cannot write {path}: {error.strerror}") from None


def sync_folder(folder: Path) -> None:
    """A file's own sync does not cover its name, which a power cut could take back."""
    with suppress(OSError):  # Windows and some file systems have no such call
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
