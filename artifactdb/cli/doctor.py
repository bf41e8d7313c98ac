"""`artifactdb doctor`."""

from itertools import groupby

import typer

from artifactdb.cli import output
from artifactdb.cli.common import JsonOption, PathOption


def doctor(path: PathOption = None, as_json: JsonOption = False) -> None:
    """Check the settings and this host, with a remedy for each problem."""
    from artifactdb.cli.checks import run_checks

    sections = run_checks(path)
    problems = sum(check.remedy is not None for _, check in sections)
    if as_json:
        checks = [{"section": title, "name": c.name, "value": c.value, "remedy": c.remedy} for title, c in sections]
        output.print_json({"problems": problems, "checks": checks})
    else:
        for title, checks_of_section in groupby(sections, key=lambda pair: pair[0]):
            lines = []
            for _, check in checks_of_section:
                lines.append((f"  {check.name:14}", check.value, "red" if check.remedy else ""))
                if check.remedy:
                    lines.append(("", f"Problem: {check.remedy}", "yellow"))
            output.say(title, "bold underline")
            output.print_fields([line[:2] for line in lines], [line[2] for line in lines])
        output.say(f"{output.counted(problems, 'problem', 'problems')}." if problems else "No problems.", "bold")
    if problems:
        raise typer.Exit(1)
