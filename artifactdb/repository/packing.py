"""An artifact as the database holds it: compressed blobs, a manifest, and checksums over both.

Each part is cut into pieces, and each piece is compressed into a blob that is addressed by the SHA-256
of its compressed bytes. The manifest is JSON:

    {"artifactdb": 1,
     "parts": {"kernel.so": {"size": 25232, "sha256": "...", "blobs": ["...", ...]}},
     "details": {...}}

The row's checksum covers the manifest and every column that a hit depends on, so the chain of
checksums runs from the key that was asked for down to each byte that is loaded.
"""

import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from artifactdb.errors import ArtifactTooLargeError, DamageError, ExportError
from artifactdb.records import Address, Description, Export, Recipe, Variant

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMAT = 1
MAX_ARTIFACT_BYTES = 2**30
# Keeps every blob far below the databases' limits on one value, and lets tools stream a store.
PIECE_BYTES = 16 * 2**20
# Higher levels save another 3% on kernels, at several times the cost.
_LEVEL = 6
# A part's name becomes a file name, so it may hold no separator and be neither "." nor "..".
_PART_NAME = re.compile(r"\w[\w.+-]{0,199}")


@dataclass(frozen=True, slots=True)
class Part:
    size: int
    sha256: str
    blobs: list[str]


class Package:
    """A manifest with its blobs. It serves loaders as `Contents`."""

    __slots__ = ("blobs", "details", "manifest", "parts")

    def __init__(self, manifest: str, fetch: Callable[[str], object]) -> None:
        """Read a manifest, and fetch and verify each blob that it lists."""
        self.manifest = manifest
        self.parts, self.details = read_manifest(manifest)
        self.blobs = {digest: _verified(digest, fetch(digest)) for part in self.parts.values() for digest in part.blobs}

    @property
    def names(self) -> list[str]:
        return list(self.parts)

    @property
    def size_bytes(self) -> int:
        return sum(part.size for part in self.parts.values())

    @property
    def stored_bytes(self) -> int:
        return sum(map(len, self.blobs.values()))

    def digest(self, name: str) -> str:
        return self.parts[name].sha256

    def read(self, name: str) -> bytes:
        part = self.parts[name]
        return b"".join([_piece(name, part, index, self.blobs[digest]) for index, digest in enumerate(part.blobs)])


@dataclass(frozen=True, slots=True)
class Publication:
    """All that a repository needs to add one entry."""

    address: Address
    variant: Variant
    package: Package
    description: Description
    # Gives what the fingerprint was made of, as JSON. It is called only for a fingerprint that is new there.
    sources: Callable[[], str] | None = None
    recipe: Recipe | None = None


def pack(export: Export) -> Package:
    size = sum(map(len, export.parts.values()))
    if size > MAX_ARTIFACT_BYTES:
        raise ArtifactTooLargeError(f"An artifact of {size:,} bytes passes the limit of 1 GiB.", "limit")
    blobs, parts = {}, {}
    for name, data in export.parts.items():
        if not _PART_NAME.fullmatch(name):
            raise ExportError(f"{name!r} is not a plain file name, so it cannot name a part.")
        digests = []
        for start in range(0, len(data), PIECE_BYTES):
            blob = zstd.compress(memoryview(data)[start : start + PIECE_BYTES], _LEVEL)
            digests.append(hashlib.sha256(blob).hexdigest())
            blobs[digests[-1]] = blob
        parts[name] = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest(), "blobs": digests}
    manifest = {"artifactdb": FORMAT, "parts": parts, "details": export.details}
    return Package(json.dumps(manifest, separators=(",", ":")), blobs.get)


def checksum(address: Address, variant: Variant, manifest: object) -> str:
    text = (
        f"{address.namespace}\0{address.key_hash}\0{address.fingerprint}\0{variant.kind}\0"
        f"{variant.arch or ''}\0{variant.cuda_version or ''}\0{variant.toolchain}\0{manifest}"
    )
    return hashlib.sha256(text.encode()).hexdigest()


def verify(manifest: str, fetch: Callable[[str], object]) -> Iterator[tuple[str, bytes]]:
    """Check an artifact down to its decompressed bytes, and give its blobs one at a time on the way."""
    for name, part in read_manifest(manifest)[0].items():
        whole = hashlib.sha256()
        for index, digest in enumerate(part.blobs):
            blob = _verified(digest, fetch(digest))
            whole.update(_piece(name, part, index, blob))
            yield digest, blob
        if whole.hexdigest() != part.sha256:
            raise DamageError(f"its part {name} fails its checksum")


def compress_text(text: str) -> bytes:
    return zstd.compress(text.encode(), _LEVEL)


def decompress_text(data: bytes) -> str | None:
    try:
        return zstd.ZstdDecompressor().decompress(data, PIECE_BYTES).decode()
    except (zstd.ZstdError, TypeError, ValueError):
        return None


def read_manifest(text: str | bytes) -> tuple[dict[str, Part], Mapping[str, Any]]:
    """A manifest's parts and details. Whatever else `text` is, the error is a `DamageError`."""
    try:
        manifest = json.loads(text)
        parts = {name: Part(p["size"], p["sha256"], p["blobs"]) for name, p in manifest["parts"].items()}
        sound = manifest["artifactdb"] == FORMAT and type(manifest["details"]) is dict
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        sound = False
    if not sound or not all(map(_is_sound, parts, parts.values())):
        raise DamageError("its manifest cannot be read")
    if sum([part.size for part in parts.values()]) > MAX_ARTIFACT_BYTES:
        raise DamageError("it would pass the limit of 1 GiB once decompressed")
    return parts, manifest["details"]


def _is_sound(name: str, part: Part) -> bool:
    return (
        type(part.size) is int
        and type(part.sha256) is str
        and type(part.blobs) is list
        and part.size >= 0
        and len(part.blobs) == -(-part.size // PIECE_BYTES)
        and all([type(digest) is str for digest in part.blobs])  # noqa: C419 (a list is quicker here)
        and _PART_NAME.fullmatch(name) is not None
    )


def _piece(name: str, part: Part, index: int, blob: bytes) -> bytes:
    expected = min(part.size - index * PIECE_BYTES, PIECE_BYTES)
    try:
        # The bound keeps a small blob from growing past the size that the manifest admits to.
        piece = zstd.ZstdDecompressor().decompress(blob, expected + 1)
    except zstd.ZstdError as error:
        raise DamageError(f"its part {name} cannot be decompressed ({error})") from None
    if len(piece) != expected:
        raise DamageError(f"its part {name} is not of the recorded size")
    return piece


def _verified(digest: str, blob: object) -> bytes:
    if type(blob) is not bytes or hashlib.sha256(blob).hexdigest() != digest:
        raise DamageError("one of its blobs is missing or fails its checksum")
    return blob
