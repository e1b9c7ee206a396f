"""CURVE key pairs. A key is written as 64 hexadecimal digits."""

import re
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from mpcfed.errors import InputError

KEY_PATTERN = "[0-9a-fA-F]{64}"
_MOST_BYTES = 4096


class SecretKey:
    def __init__(self, raw: bytes | None = None) -> None:
        self.raw = raw or X25519PrivateKey.generate().private_bytes_raw()
        self.public = X25519PrivateKey.from_private_bytes(self.raw).public_key().public_bytes_raw()

    def __repr__(self) -> str:
        return "SecretKey(<redacted>)"

    @classmethod
    def load(cls, path: Path) -> SecretKey:
        try:
            with path.open("rb") as file:
                found = re.fullmatch(rf"\s*({KEY_PATTERN})\s*".encode(), file.read(_MOST_BYTES))
        except FileNotFoundError:
            raise InputError(
                f"{path} is missing: `mpcfed keygen` makes a folder with one"
            ) from None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if not found:
            raise InputError(
                f"{path} is damaged: it should hold 64 hexadecimal digits, saved as ASCII"
            )
        return cls(bytes.fromhex(found[1].decode()))

    def file_content(self) -> bytes:
        return self.raw.hex().encode() + b"\n"
