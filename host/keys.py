"""This workstation's Ed25519 key, which signs all that it sends."""

from functools import lru_cache
from typing import TYPE_CHECKING

from .home import Home, write_private

# cryptography is imported where it is used: a mailman signs nothing, and is smaller without it.
if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


class Key:
    def __init__(self, private: bytes | None = None) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        key = Ed25519PrivateKey.from_private_bytes(private) if private else None
        self._key = key or Ed25519PrivateKey.generate()
        self.public = self._key.public_key().public_bytes_raw()

    @property
    def private(self) -> bytes:
        return self._key.private_bytes_raw()

    def sign(self, data: bytes) -> bytes:
        return self._key.sign(data)


def create_key(home: Home) -> None:
    if not home.key.exists():
        write_private(home.key, Key().private)


def load_key(home: Home) -> Key:
    return Key(home.key.read_bytes())


@lru_cache(maxsize=4096)
def _public_key(public: bytes) -> Ed25519PublicKey:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    return Ed25519PublicKey.from_public_bytes(public)


def is_signed(public: bytes, signature: bytes, data: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature

    try:
        _public_key(public).verify(signature, data)
    except InvalidSignature, ValueError:
        return False
    return True
