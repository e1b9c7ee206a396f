"""The model files that travel with jobs, which are known by the digest of their bytes."""

import hashlib
from pathlib import Path

from mpcfed.errors import InputError
from mpcfed.federation.files import replace_file

_RECEIVED = "received-"


def file_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def find_model(folder: Path, digest: str) -> Path | None:
    """Return a file with this digest among the site's models, and if it can, one trained here."""
    for path in sorted((folder / "models").glob("*.safetensors"), key=is_from_elsewhere):
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                return path
    return None


def is_from_elsewhere(path: Path) -> bool:
    """Whether no run at this site wrote the model. A run leaves its record beside it."""
    return path.name.startswith(_RECEIVED) or not path.with_suffix(".json").exists()


def keep_model(folder: Path, digest: str, content: bytes) -> Path:
    """Return where the site has the model that came with a job, and save it if it is new."""
    if file_digest(content) != digest:
        raise InputError("the model that came with the job is not the one that it names")
    if path := find_model(folder, digest):
        return path
    replace_file(path := folder / "models" / f"{_RECEIVED}{digest}.safetensors", content)
    return path
