"""Plain bytes."""

from artifactdb.records import Contents


def load(contents: Contents) -> bytes:
    return contents.read("data.bin")
