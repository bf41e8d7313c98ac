"""Settings: an argument beats its `ARTIFACTDB_*` variable, which beats the default."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, TypeVar

from artifactdb.errors import SettingError
from artifactdb.policy import log

T = TypeVar("T")
Environment = Mapping[str, str]
Layers = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

DEFAULT_MAX_SIZE = 5 * 2**30
# Longer than the slowest kernels take to build, and shorter than NCCL's default timeout of 600 s.
DEFAULT_WAIT_S = 300.0
# A healthy server answers in milliseconds, and most kernels compile in less than this.
DEFAULT_REMOTE_TIMEOUT_S = 2.0

_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}
_SECONDS = {
    unit: factor
    for units, factor in (
        (("ms",), 0.001),
        (("", "s", "sec", "secs", "second", "seconds"), 1),
        (("m", "min", "mins", "minute", "minutes"), 60),
        (("h", "hr", "hour", "hours"), 3600),
        (("d", "day", "days"), 86400),
        (("w", "week", "weeks"), 604800),
    )
    for unit in units
}
_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)
_SCHEMES = {"s3": "s3"} | {
    name + driver: "postgresql" for name in ("postgres", "postgresql") for driver in ("", "+psycopg")
}

# In a worker that builds for another process: the "mode", "path" and "arch" that beat both the argument and the
# variable of every store that its code opens. A store in the mode "off" stays off.
forced: dict[str, str] = {}


class Mode(StrEnum):
    NORMAL = "normal"
    OFF = "off"
    READ_ONLY = "read-only"
    FROZEN = "frozen"
    COMPILE_ONLY = "compile-only"
    CHECK = "check"

    @property
    def builds_to_disk(self) -> bool:
        return self in (Mode.NORMAL, Mode.COMPILE_ONLY, Mode.CHECK)


class Settings(NamedTuple):
    # None stands for the default location.
    path: Path | None
    max_size: int
    mode: Mode
    strict: bool
    wait: float
    layers: tuple[Path, ...]
    remote: str | None
    # The files of the private key to sign with, and of the public keys to accept.
    sign: Path | None = None
    trust: Path | None = None

    def __repr__(self) -> str:
        """Without the remote, whose URL may hold a password."""
        shown = (f"{name}={value!r}" for name, value in self._asdict().items() if name != "remote")
        return f"Settings({', '.join(shown)})"

    @classmethod
    def resolve(
        cls,
        path: object = None,
        max_size: object = None,
        mode: object = None,
        strict: object = None,
        wait: object = None,
        layers: object = None,
        remote: object = None,
        *,
        sign: object = None,
        trust: object = None,
        environment: Environment = os.environ,
    ) -> "Settings":
        asked_mode = setting("mode", mode, parse_mode, Mode.NORMAL, environment)
        return cls(
            path=setting("path", forced.get("path", path), parse_path, None, environment),
            max_size=setting("max_size", max_size, parse_size, DEFAULT_MAX_SIZE, environment),
            mode=asked_mode if asked_mode is Mode.OFF else parse_mode(forced.get("mode", asked_mode)),
            strict=setting("strict", strict, parse_switch, False, environment),
            wait=setting("wait", wait, parse_seconds, DEFAULT_WAIT_S, environment),
            # The default argument is an empty tuple. An empty list turns the variable's layers off.
            layers=setting("layers", None if layers == () else layers, parse_layers, (), environment),
            remote=_remote_url(remote, environment),
            sign=setting("sign", sign, parse_path, None, environment),
            trust=setting("trust", trust, parse_path, None, environment),
        )


def setting(
    name: str, argument: object, parse: Callable[[object], T], default: T, environment: Environment = os.environ
) -> T:
    """Read the argument `name`, or else its variable."""
    if argument is not None and str(argument).strip():
        return parsed(name, argument, parse)
    return variable(f"ARTIFACTDB_{name.upper()}", parse, default, environment)


def variable(name: str, parse: Callable[[object], T], default: T, environment: Environment = os.environ) -> T:
    text = environment.get(name, "").strip()
    return parsed(name, text, parse) if text else default


def parsed(name: str, value: object, parse: Callable[[object], T]) -> T:
    """Apply a parser, whose `ValueError` lists the accepted forms."""
    try:
        return parse(value)
    except ValueError as error:
        raise SettingError(f"{name}={value!r} cannot be read: expected {error}") from None


def parse_path(value: object) -> Path:
    if not isinstance(value, str | bytes | os.PathLike) or "\0" in os.fsdecode(value):
        raise ValueError("the path of a file, such as ~/kernels.db")
    # Resolved now, so that a later chdir does not move the store and two spellings name one file.
    return Path(os.path.realpath(os.path.expanduser(os.fsdecode(value))))


def parse_layers(value: object) -> tuple[Path, ...]:
    if isinstance(value, str):
        value = [part.strip() for part in value.split(os.pathsep) if part.strip()]
    return tuple(map(parse_path, value if isinstance(value, Iterable) else [value]))


def parse_size(value: object) -> int:
    size = _quantity(value, _BYTES)
    if size is None or size < 1:
        raise ValueError("a positive number of bytes, or a size such as '5GB', '1.5 gb' or '500 MiB'")
    return int(size)


def parse_seconds(value: object) -> float:
    seconds = _quantity(value, _SECONDS)
    if seconds is None:
        raise ValueError("a number of seconds from 0 up, or a time such as '30s', '5 min' or '7d'")
    return seconds


def parse_mode(value: object) -> Mode:
    letters = "".join(str(value).lower().replace("-", " ").replace("_", " ").split())
    for mode in Mode:
        if letters == mode.replace("-", ""):
            return mode
    raise ValueError(f"one of {', '.join(Mode)}")


def parse_switch(value: object) -> bool:
    switch = _SWITCH.get(str(value).strip().lower())
    if switch is None:
        raise ValueError(f"one of {', '.join(_SWITCH)}")
    return switch


def parse_level(value: object) -> int:
    level = logging.getLevelNamesMapping().get(str(value).upper())
    if not level:
        raise ValueError("one of debug, info, warning, error")
    return level


def remote_timeout() -> float:
    return variable("ARTIFACTDB_REMOTE_TIMEOUT", _parse_timeout, DEFAULT_REMOTE_TIMEOUT_S)


def _parse_timeout(value: object) -> float:
    with suppress(ValueError):
        if 0 < (seconds := parse_seconds(value)) <= 3600:
            return seconds
    raise ValueError("a time above 0 and up to an hour, such as '2', '500ms' or '10 s'")


def configure_logging() -> None:
    """Apply `ARTIFACTDB_LOG`. The lines go to stderr unless the program has handlers of its own."""
    if level := variable("ARTIFACTDB_LOG", parse_level, 0):
        log.setLevel(level)
        if not log.hasHandlers():
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("artifactdb[%(process)d]: %(message)s"))
            log.addHandler(handler)


def _remote_url(argument: object, environment: Environment) -> str | None:
    """The URL with its scheme in canonical form. No error repeats it, since it may hold a password."""
    name = "ARTIFACTDB_REMOTE" if argument is None else "remote="
    text = str(environment.get(name, "") if argument is None else argument).strip()
    if not text:
        return None
    scheme, separator, rest = text.partition("://")
    if not separator or scheme.lower() not in _SCHEMES:
        raise SettingError(
            f"{name} cannot be read: expected a URL such as postgresql://user@host/database or s3://bucket/prefix"
        )
    return f"{_SCHEMES[scheme.lower()]}://{rest}"


def _quantity(value: object, units: Mapping[str, float]) -> float | None:
    # No commas: "1,500" is 1500 to some people and 1.5 to others.
    match = re.fullmatch(r"((?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[+-]?\d\d?)?)\s*([a-z]*)", str(value).strip().lower())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None
