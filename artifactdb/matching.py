"""The hit rule, once namespace, key and fingerprint agree: does a variant serve this process?"""

import json

from artifactdb import kinds
from artifactdb.keys import toolchains
from artifactdb.keys.target import device_of
from artifactdb.records import ANY_ARCH, Variant


class Matcher:
    """Judges variants for one store, and remembers its verdicts."""

    def __init__(self, cuda_version: str | None) -> None:
        self.cuda_version = cuda_version
        self._verdicts: dict[tuple[Variant, str | None], bool] = {}

    def serves(self, arch: str | None, variant: Variant) -> bool:
        verdict = self._verdicts.get((variant, arch))
        if verdict is None:
            verdict = self._verdicts[variant, arch] = self._judge(arch, variant)
        return verdict

    def _judge(self, arch: str | None, variant: Variant) -> bool:
        kind = kinds.named(variant.kind)
        if kind is None or (variant.arch != ANY_ARCH and device_of(variant.arch) != device_of(arch)):
            return False
        if kind is kinds.BYTES and variant.cuda_version != self.cuda_version:
            return False
        try:
            recorded = json.loads(variant.toolchain)
        except ValueError:
            return False
        return isinstance(recorded, dict) and not toolchains.differences(kind.stamps(), recorded)
