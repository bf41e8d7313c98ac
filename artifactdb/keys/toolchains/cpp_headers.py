"""A list of headers only leads to a longer key, and the library there carries the stamps."""

from artifactdb.keys import toolchains

STAMPS: toolchains.Stamps = {}
