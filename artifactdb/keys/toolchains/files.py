"""Plain files depend on no toolchain."""

from artifactdb.keys import toolchains

STAMPS: toolchains.Stamps = {}
