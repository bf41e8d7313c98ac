"""A set of named files, each decompressed when it is read."""

from collections.abc import Iterator, Mapping

from artifactdb.objects import Files
from artifactdb.records import Contents


class _OnDemand(Mapping[str, bytes]):
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._parts = dict(zip(contents.details["names"], contents.names, strict=True))

    def __getitem__(self, name: str) -> bytes:
        return self._contents.read(self._parts[name])

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)


def load(contents: Contents) -> Files:
    return Files(_OnDemand(contents))
