"""Puts a store under QuACK, FlashAttention 4, Inductor, Triton and FlyDSL, with no change to them."""

from artifactdb.integrations.activation import install
from artifactdb.integrations.libraries import Status, survey

__all__ = ["Status", "install", "survey"]
