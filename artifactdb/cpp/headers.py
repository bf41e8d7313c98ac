"""The user's headers in a key: by their place under the include paths and their contents, never by where those are."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from artifactdb.cpp.plans import Plan, digest
from artifactdb.keys.fingerprint import file_digest
from artifactdb.loaders.cpp_headers import HeaderList

_PATH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")
_MENTION = re.compile(r"""(?:#\s*include\s*|__has_include\s*\(\s*)([<"])([^>"\n\0]+)""")
# Up to this many are spelled out in the key, so that a miss can name the one that changed.
_MAX_LISTED = 200


def search_folders(plan: Plan) -> list[str]:
    """The plan's folders, and then those that the environment adds."""
    return [*plan.header_folders(), *(folder for name in _PATH_VARIABLES for folder in _folders_in(name))]


def path_variables(rename: Callable[[str], str]) -> dict[str, str]:
    """The variables that add folders, with another name for each folder."""
    return {name: os.pathsep.join(map(rename, _folders_in(name))) for name in _PATH_VARIABLES}


def key_parts(plan: Plan, headers: HeaderList) -> dict[str, str]:
    """What is under each name now, in every folder: a new file in an earlier one replaces the one that was read."""
    if not headers.read and not headers.sought:
        return {}
    folders, named = search_folders(plan), plan.header_folders()
    parts = {
        f"header {name}": " ".join(f"{index}:{file_digest(path)[:32]}" for index, path in _copies(name, folders))
        for name in headers.read
    }
    for name in headers.sought:
        parts[f"folders with {name}"] = " ".join(str(index) for index, _ in _copies(name, named))
    return parts if len(parts) <= _MAX_LISTED else {f"{len(parts)} headers": digest(ascii(parts))}


def listing(plan: Plan, read: Iterable[str]) -> HeaderList:
    """The list for a build that reads these headers of the user's."""
    names, folders = set(read), search_folders(plan)
    texts = [("", unit.code) for unit in plan.units]
    for name in names:
        for _, path in _copies(name, folders):
            with suppress(OSError):
                texts.append((os.path.dirname(name), Path(path).read_text(errors="replace")))
    sought = set()
    for beside, text in texts if plan.header_folders() else ():
        for bracket, name in _MENTION.findall(text):
            sought |= {name, os.path.join(beside, name)} if bracket == '"' else {name}
    return HeaderList(tuple(sorted(names)), tuple(sorted(sought - names)))


def _folders_in(variable: str) -> list[str]:
    return [os.path.abspath(part) for part in os.environ.get(variable, "").split(os.pathsep) if part]


def _copies(name: str, folders: list[str]) -> list[tuple[int, str]]:
    paths = [name] if name.startswith("/") else [f"{folder}/{name}" for folder in folders]
    return [(index, path) for index, path in enumerate(paths) if os.access(path, os.F_OK)]
