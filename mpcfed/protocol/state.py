"""The state of a run is what every site holds alike between rounds."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property

import msgpack
import numpy as np
import safetensors.numpy
from blake3 import blake3

from mpcfed.arithmetic.field import Array, Field
from mpcfed.errors import MessageError
from mpcfed.protocol.messages import FIELDS, Body, is_wide, unpack

Arrays = Mapping[str, Array]
_HEAD = ""  # the name under which the fields other than `arrays` are saved


@dataclasses.dataclass(frozen=True, eq=False)
class State:
    """Where a run stands, with the caller's arrays. Each round leads to a new one."""

    run: bytes = dataclasses.field(repr=False)
    round: int = 0  # the next round; skipped ones count
    step: int = 0  # the number of sums that have been applied
    field: Field = Field.NARROW  # the narrowest one that averages may still use
    arrays: Arrays = dataclasses.field(default_factory=dict, repr=False)  # such as a model

    @cached_property
    def digest(self) -> bytes:
        """A hash of the state. It covers the run id, so no outsider can test a guess against it."""
        return blake3(self._head() + digest_arrays(self.arrays)).digest()

    def to_bytes(self) -> bytes:
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        return safetensors.numpy.save({_HEAD: np.frombuffer(self._head(), np.uint8), **arrays})

    @classmethod
    def from_bytes(cls, data: Body) -> State:
        try:
            arrays = safetensors.numpy.load(bytes(data))
            head = unpack(arrays.pop(_HEAD).tobytes(), max_array_len=4, max_map_len=0)
        except safetensors.SafetensorError, KeyError, ValueError:
            raise MessageError("the state is malformed") from None
        if type(head) is not list or list(map(type, head)) != [bytes, int, int, bool]:
            raise MessageError("the state is malformed")
        run, number, step, wide = head
        return cls(run, number, step, FIELDS[wide], arrays)

    def _head(self) -> bytes:
        head: bytes = msgpack.packb([self.run, self.round, self.step, is_wide(self.field)])
        return head


def digest_arrays(arrays: Arrays) -> bytes:
    """Hash named arrays with BLAKE3, which takes a fifth of the time of SHA-256 over a model."""
    names = sorted(arrays)
    digest = blake3(msgpack.packb([[n, arrays[n].dtype.str, arrays[n].shape] for n in names]))
    for name in names:
        digest.update(np.ascontiguousarray(arrays[name]).reshape(-1).view(np.uint8).data)
    return digest.digest()
