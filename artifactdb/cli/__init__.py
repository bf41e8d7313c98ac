"""The `artifactdb` command. Each command imports the store's modules when it runs, so that `--help` is quick."""

import importlib
import keyword
import sys
import warnings
from typing import Annotated, Any, NoReturn

import typer

from artifactdb.cli import common
from artifactdb.errors import ArtifactDBError
from artifactdb.keys.display import escaped

# Click's UsageError. Typer has its own copy of Click in some releases, and exports only this subclass.
_UsageError: Any = typer.BadParameter.__base__

# Each command is the function of its name, in the module of its name.
_PANELS = {
    "Use": ("run", "warm", "save", "restore"),
    "Look": ("ls", "show", "stats", "explain", "doctor"),
    "Share": ("export", "import", "extract", "push", "pull"),
    "Maintain": ("verify", "gc", "rm", "revoke", "upgrade"),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "run": {"context_settings": {"allow_interspersed_args": False}},
    **{name: {"cls": common.WithRemote} for name in ("ls", "show", "stats", "verify", "gc", "rm", "revoke")},
}


def _app_for(words: list[str]) -> typer.Typer:
    """With only the command that the words start with, if any. Setting up the others would delay every job."""
    commands = [(name, panel) for panel, names in _PANELS.items() for name in names]
    app = typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback(invoke_without_command=True)(_without_command)
    for name, panel in [each for each in commands if each[0] in words[:1]] or commands:
        identifier = f"{name}_" if keyword.iskeyword(name) else name
        function = getattr(importlib.import_module(f"{__name__}.{identifier}"), identifier)
        app.command(name, rich_help_panel=panel, **_OPTIONS.get(name, {}))(function)
    return app


def __getattr__(name: str) -> typer.Typer:
    """`app` has all the commands."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, _app_for([]))  # type: ignore[no-any-return]


def _without_command(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """A cache for compiled GPU kernels, in one SQLite file."""
    if version:
        from importlib import metadata

        typer.echo(f"artifactdb {metadata.version('artifactdb')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def main() -> NoReturn:
    warnings.formatwarning = lambda message, *_, **__: f"{escaped(str(message))}\n"
    try:
        sys.exit(_app_for(sys.argv[1:])(prog_name="artifactdb", standalone_mode=False))
    except _UsageError as error:
        _fail(f"{error.format_message()} See `{error.ctx.command_path if error.ctx else 'artifactdb'} --help`.", 2)
    except typer.Abort:
        _fail("Nothing was changed. To go ahead without being asked, pass --yes.")
    except (ArtifactDBError, OSError) as error:
        _fail(str(error))


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"artifactdb: {escaped(' '.join(message.splitlines()))}", file=sys.stderr)
    sys.exit(status)
