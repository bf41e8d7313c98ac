import json
import os
import signal
import subprocess
import sys

import pytest

from artifactdb.integrations.startup.sitecustomize import FOLDER
from tests.support import cli, command, environment, hear, run, write

RUN = [sys.executable, "-m", "artifactdb", "run"]
ACTIVE = "from artifactdb.integrations import survey; print(*[each.name for each in survey() if each.active])"


def test_streams_arguments_and_the_exit_status_pass_through():
    script = 'cat; printf "%s|" "$@" >&2; exit 7'
    words = ["--", "sh", "-c", script, "sh", "--only", "--", "two words", "$HOME", "--help"]
    result = subprocess.run([*RUN, *words], input=b"\xff\0in", capture_output=True, env=environment())
    assert (result.returncode, result.stdout, result.stderr) == (7, b"\xff\0in", b"--only|--|two words|$HOME|--help|")


def test_signals_reach_the_command_and_none_stays_ignored():
    words = ["sh", "-c", "grep SigIgn /proc/$$/status; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*RUN, *words], env=environment(), **pipes) as job:
        ignored = int(hear(job).split()[1], 16)
        job.terminate()
        assert job.wait() == -signal.SIGTERM
    assert not any(ignored >> (number - 1) & 1 for number in (signal.SIGPIPE, signal.SIGXFSZ))


def test_python_starts_as_before_with_the_users_sitecustomize(tmp_path):
    write(tmp_path / "sitecustomize.py", "import builtins; builtins.runs = getattr(builtins, 'runs', 0) + 1")
    code = "import json, sys, sitecustomize; print(json.dumps([runs, sitecustomize.__file__, sorted(sys.modules)]))"
    *alone, before = json.loads(run(*command(code), PYTHONPATH=tmp_path).stdout)
    *nested, after = json.loads(run(*RUN, *RUN, *command(code), PYTHONPATH=tmp_path).stdout)
    assert nested == alone == [1, str(tmp_path / "sitecustomize.py")]
    assert all(name.partition(".")[0] in sys.stdlib_module_names for name in set(after) - set(before))


def test_an_error_in_the_users_sitecustomize_is_reported_as_ever(tmp_path):
    write(tmp_path / "sitecustomize.py", "raise ValueError('the user wrote this')")
    result = cli("run", "--", "env", f"PYTHONPATH={FOLDER}:{tmp_path}", *command("print('ran')"))
    assert result.stdout == "ran\n" and "ValueError: the user wrote this" in result.stderr


def test_options_reach_grandchildren_in_other_folders(tmp_path):
    inner = f"{ACTIVE}; import artifactdb; print(artifactdb.Store())"
    outer = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {inner!r}], cwd='/')"
    options = ["--only", " Triton, QuACK", "--only", "fa4", "--path", "my.db", "--mode", "Frozen"]
    assert cli("run", *options, "--", *command(outer), cwd=tmp_path).stdout.splitlines() == [
        "quack flash-attn triton",
        f"Store('{tmp_path / 'my.db'}', namespace='default', mode='frozen')",
    ]


def test_a_python_without_artifactdb_runs_and_says_so(tmp_path):
    write(tmp_path / "triton.py", "")
    # With no site-packages, and so no artifactdb.
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    words = [*RUN, "--", tmp_path / "bare" / "bin" / "python", "-c"]
    assert run(*words, "import json", cwd=tmp_path, PYTHONPATH=None).stderr == ""
    assert run(*words, "import triton", cwd=tmp_path, PYTHONPATH=None).stderr.count("cannot import artifactdb") == 1


@pytest.mark.parametrize(
    ("words", "variables", "status", "message"),
    [
        (["no-such-program"], {}, 127, "Cannot run no-such-program: No such file"),
        (["train.py"], {}, 127, "use: artifactdb run -- python train.py"),
        (["./train.py"], {}, 126, "Permission denied"),
        ([""], {}, 1, "The command is empty"),
        (["--only", "cutlass", "touch", "ran"], {}, 1, "no integration named 'cutlass'. Choose from quack,"),
        (["touch", "ran"], {"ARTIFACTDB_MODE": "frozn"}, 1, "ARTIFACTDB_MODE='frozn' cannot be read"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, words, variables, status, message):
    write(tmp_path / "train.py", "")
    result = cli("run", *words, cwd=tmp_path, check=False, **variables)
    assert (result.returncode, result.stderr.count("\n")) == (status, 1) and message in result.stderr
    assert os.listdir(tmp_path) == ["train.py"]
