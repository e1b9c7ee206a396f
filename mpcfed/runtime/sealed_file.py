"""A file of encrypted commits, all of which are erased at once by overwriting their key.

The first block holds the file's half of the key, and the length that the file had when it was last
closed. Each commit starts on a block of its own: a nonce, the number of its parts and their
lengths, then the parts under AES-256-GCM, then the tag. A commit counts only if its tag is right,
so one that a crash has cut short is as if it had never been begun.
"""

import errno
import mmap
import os
import struct
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from mpcfed.federation.files import sync_file
from mpcfed.protocol.messages import Body

BLOCK_BYTES, KEY_BYTES = 4096, 32
_NONCE_BYTES, _TAG_BYTES = 12, 16
_HEADER = struct.Struct(f"<{KEY_BYTES}sQ")  # a CRC-32 of it follows
_COMMIT = struct.Struct(f"<{_NONCE_BYTES}sI")
_BUFFER_BYTES = 1 << 21

Commit = list[bytearray]


class DamagedFileError(ValueError):
    """The file has lost something that it is known to have held."""


class WriteBuffer:
    """Memory that is aligned for direct writes. The files of one store take turns with it."""

    def __init__(self) -> None:
        # The cipher asks for a little more room than it fills.
        self.view = memoryview(mmap.mmap(-1, _BUFFER_BYTES + BLOCK_BYTES))


class SealedFile:
    """One such file. `secret` is the other half of its key, and is kept elsewhere.

    Call `create` or `read` first. Every method that writes returns once that is on the disk.
    """

    def __init__(self, path: Path, secret: bytes, buffer: WriteBuffer) -> None:
        self.path, self._secret, self._buffer = path, secret, buffer.view
        self._file: FileIO | None = None
        self._end = self._closed_length = BLOCK_BYTES
        self._filled = 0  # of the buffer

    def create(self) -> None:
        self.path.touch(0o600, exist_ok=False)
        self.erase()

    def read(self) -> list[Commit]:
        """Return the commits, without writing anything. Further ones will follow them."""
        with self.path.open("rb") as file:
            header = file.read(_HEADER.size + 4)
            if len(header) < _HEADER.size or header != _with_checksum(header[: _HEADER.size]):
                raise DamagedFileError
            half, self._closed_length = _HEADER.unpack_from(header)
            self._take_key(half)
            commits, self._end = [], BLOCK_BYTES
            while True:
                commit, end = self._read_commit(file, self._end)
                if commit is None:
                    break
                commits.append(commit)
                self._end = end
            # A crash can tear only the last commit, since each is synced before the next begins.
            if self._end < self._closed_length or self._read_commit(file, end)[0] is not None:
                raise DamagedFileError
        return commits

    def sync(self) -> None:
        """Put the file on the disk. A killed process may have left its last commit in a cache."""
        sync_file(self._opened().fileno())

    def append(self, parts: Sequence[Body]) -> None:
        """Add a commit, which after a crash is there whole or not at all."""
        nonce = os.urandom(_NONCE_BYTES)
        lengths = struct.pack(f"<{len(parts)}Q", *map(len, parts))
        opening = _COMMIT.pack(nonce, len(parts)) + lengths
        cipher = Cipher(self._key, modes.GCM(nonce)).encryptor()
        cipher.authenticate_additional_data(self._end.to_bytes(8) + opening)
        self._seek(self._end)
        self._put(opening)
        for part in parts:
            rest = memoryview(part)
            while rest:
                room = self._make_room()
                self._filled += cipher.update_into(rest[:room], self._buffer[self._filled :])
                rest = rest[room:]
        cipher.finalize()
        self._put(cipher.tag)
        self._end = self._flush_to_disk()

    def erase(self) -> None:
        """Overwrite the key with a new one. The file is then empty, and keeps its room."""
        half = os.urandom(KEY_BYTES)
        self._write_header(half, BLOCK_BYTES)
        self._take_key(half)
        self._end = BLOCK_BYTES

    def rewind(self) -> None:
        """Let the next commit replace the file's only one, which need not be kept secret."""
        if self._closed_length > BLOCK_BYTES:
            self.erase()  # or else a crash in that commit would look like damage
        self._end = BLOCK_BYTES

    def settle(self) -> None:
        """Give back the unused room, and note the length, so that any later loss shows."""
        if self.path.stat().st_size > self._end:
            self._opened().truncate(self._end)
        if self._closed_length != self._end:
            self._write_header(self._half, self._end)

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _take_key(self, half: bytes) -> None:
        self._half, self._key = half, algorithms.AES256(blake3(half, key=self._secret).digest())

    def _read_commit(self, file: BinaryIO, start: int) -> tuple[Commit | None, int]:
        """Return the commit at this place, or None if it is not whole, and where it would end."""
        size = file.seek(0, os.SEEK_END)
        if start + _COMMIT.size > size:
            return None, size
        file.seek(start)
        nonce, count = _COMMIT.unpack(opening := file.read(_COMMIT.size))
        if 8 * count > size - file.tell():
            return None, size
        lengths = struct.unpack(f"<{count}Q", packed := file.read(8 * count))
        if (end := file.tell() + sum(lengths) + _TAG_BYTES) > size:
            return None, size
        cipher = Cipher(self._key, modes.GCM(nonce)).decryptor()
        cipher.authenticate_additional_data(start.to_bytes(8) + opening + packed)
        parts = [bytearray(length) for length in lengths]
        for part in parts:
            for at in range(0, len(part), _BUFFER_BYTES):
                chunk = cipher.update(file.read(min(_BUFFER_BYTES, len(part) - at)))
                part[at : at + len(chunk)] = chunk
        end += -end % BLOCK_BYTES
        try:
            cipher.finalize_with_tag(file.read(_TAG_BYTES))
        except InvalidTag:
            return None, end
        return parts, end

    def _write_header(self, half: bytes, closed_length: int) -> None:
        self._seek(0)
        self._put(_with_checksum(_HEADER.pack(half, closed_length)))  # within one sector of a disk
        self._flush_to_disk()
        self._closed_length = closed_length

    def _opened(self) -> FileIO:
        if self._file is None:
            self._file = FileIO(self.path, "r+")
            _bypass_cache(self._file, True)
        return self._file

    def _seek(self, place: int) -> None:
        self._opened().seek(place)
        self._filled = 0

    def _put(self, data: bytes) -> None:
        while data:
            room = self._make_room()
            chunk, data = data[:room], data[room:]
            self._buffer[self._filled : self._filled + len(chunk)] = chunk
            self._filled += len(chunk)

    def _make_room(self) -> int:
        if self._filled == _BUFFER_BYTES:
            self._flush()
        return _BUFFER_BYTES - self._filled

    def _flush(self) -> None:
        file, data, self._filled = self._opened(), self._buffer[: self._filled], 0
        while data:
            try:
                written = file.write(data)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                _bypass_cache(file, False)  # this disk wants another alignment
                written = file.write(data)
            data = data[written:]

    def _flush_to_disk(self) -> int:
        """Fill up the block, write and sync, and return the place after it."""
        self._put(bytes(-self._filled % BLOCK_BYTES))
        self._flush()
        self.sync()
        return self._opened().tell()


def destroy(path: Path) -> None:
    """Overwrite a file's key, and delete the file."""
    with FileIO(path, "r+") as file:
        file.write(bytes(min(BLOCK_BYTES, path.stat().st_size)))
        sync_file(file.fileno())
    path.unlink()


def _with_checksum(header: bytes) -> bytes:
    return header + zlib.crc32(header).to_bytes(4, "little")


def _bypass_cache(file: FileIO, is_on: bool) -> None:
    """Write past the system's cache where that is offered: it saves a copy of bytes never read."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT if is_on else 0)
