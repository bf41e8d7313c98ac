"""For worker processes that build on another's behalf, whatever settings the code that they run asks for."""

from collections import Counter

# Setting -> the value that beats both its argument and its variable.
forced: dict[str, str] = {}
# What this process's stores have done: "hit", "compiled" and "stored".
counts: Counter[str] = Counter()


def apply(*, mode: str | None = None, path: str | None = None, arch: str | None = None) -> None:
    """Force settings on every store that is opened from now on. A store in mode "off" stays off."""
    forced.update({name: value for name, value in (("mode", mode), ("path", path), ("arch", arch)) if value})
