"""Values that can be checked against their key, whichever writer made them."""

import hashlib

from artifactdb import Files

_SIZES = (40, 900, 6_000, 40_000)
_PARTS = ("first", "second", "third")


def make(key: object, nonce: int) -> bytes | Files:
    """One of the many right values for `key`. Every fifth has several parts, one of them shared with others."""
    if nonce % 5:
        return _body(key, nonce, "")
    return Files({part: _body(key, nonce, part) for part in _PARTS} | {"shared": b"the same blob in many rows"})


def nonce_of(key: object, value: bytes | Files) -> int | None:
    """The nonce that `value` was made with, or None unless it is one writer's whole value for `key`."""
    nonce = int.from_bytes((value if isinstance(value, bytes) else value.contents.get("first", b""))[:8])
    return nonce if _plain(value) == _plain(make(key, nonce)) else None


def _body(key: object, nonce: int, part: str) -> bytes:
    return nonce.to_bytes(8) + hashlib.shake_128(repr((key, nonce, part)).encode()).digest(_SIZES[nonce % len(_SIZES)])


def _plain(value: bytes | Files) -> object:
    return value if isinstance(value, bytes) else dict(value.contents)
