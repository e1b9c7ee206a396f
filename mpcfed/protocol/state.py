"""What every site holds alike between rounds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgpack
import numpy as np
import safetensors.numpy
from blake3 import blake3
from numpy.typing import NDArray

from mpcfed.errors import MessageError
from mpcfed.protocol.messages import Body, unpack

Arrays = Mapping[str, NDArray[Any]]
_HEAD = ""  # the name under which the fields other than `arrays` are saved


@dataclass(frozen=True, eq=False)
class State:
    run: bytes = field(repr=False)
    round: int = 0  # the next round; skipped ones count
    step: int = 0  # the number of sums that have been applied
    wide: bool = False
    arrays: Arrays = field(default_factory=dict, repr=False)  # the caller's: a model, a result

    @cached_property
    def digest(self) -> bytes:
        """It covers the run id, so nobody outside the run can test a guess against it."""
        return blake3(self._head() + digest_arrays(self.arrays)).digest()

    def to_bytes(self) -> bytes:
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        return safetensors.numpy.save({_HEAD: np.frombuffer(self._head(), np.uint8), **arrays})

    @classmethod
    def from_bytes(cls, data: Body) -> "State":
        try:
            arrays = safetensors.numpy.load(bytes(data))
            head = unpack(arrays.pop(_HEAD).tobytes(), max_array_len=4, max_map_len=0)
        except (safetensors.SafetensorError, KeyError, ValueError):
            raise MessageError("the state is malformed") from None
        if type(head) is not list or list(map(type, head)) != [bytes, int, int, bool]:
            raise MessageError("the state is malformed")
        run, number, step, wide = head
        return cls(run, number, step, wide, arrays)

    def _head(self) -> bytes:
        head: bytes = msgpack.packb([self.run, self.round, self.step, self.wide])
        return head


def digest_arrays(arrays: Arrays) -> bytes:
    """BLAKE3, which takes a fifth of the time of SHA-256 over a model."""
    names = sorted(arrays)
    digest = blake3(msgpack.packb([[n, arrays[n].dtype.str, arrays[n].shape] for n in names]))
    for name in names:
        digest.update(np.ascontiguousarray(arrays[name]).reshape(-1).view(np.uint8).data)
    return digest.digest()
