"""Plain bytes."""

from artifactdb.records import Export


def export(value: bytes | bytearray | memoryview, arch: str | None) -> Export:
    return Export({"data.bin": bytes(value)})
