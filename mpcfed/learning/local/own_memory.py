"""What a strategy keeps at one site from round to round. It never leaves the site.

A site cannot tell, when it deals, whether its update will be in the sum, and it may be away when
that is settled. So it keeps both the old memory and the new, each under the round that made it, and
the shared state says in which round the site was last a member.
"""

from pathlib import Path

import numpy as np
import safetensors.numpy

from mpcfed.errors import LocalError
from mpcfed.federation.files import replace_file
from mpcfed.jobs.state import as_part, part_of
from mpcfed.protocol.state import Arrays

NEVER = -1


class OwnMemory:
    """With no path it lasts as long as the process."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._kept: Arrays = {}

    def read(self, run: bytes, number: int) -> Arrays:
        if number == NEVER:
            return {}
        try:
            if self._path and not self._kept:
                self._kept = safetensors.numpy.load(self._path.read_bytes())
        except (OSError, safetensors.SafetensorError):
            pass
        if memory := part_of(self._kept, _key(run, number)):
            return memory
        raise LocalError(
            f"{self._path} is missing, damaged or out of date, and the strategy cannot go on"
            " without it: start a new run from the last model"
        )

    def write(self, run: bytes, memories: dict[int, Arrays]) -> None:
        """Durable on return, so call it before dealing. All others are forgotten."""
        kept: dict[str, np.ndarray] = {}
        for number, memory in memories.items():
            kept |= as_part(_key(run, number), memory)
        if self._path:
            replace_file(self._path, safetensors.numpy.save(kept))
        self._kept = kept


def _key(run: bytes, number: int) -> str:
    return f"{run.hex()} {number}"
