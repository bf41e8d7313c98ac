"""Imports the named modules once, then runs each script that it is sent in a fork. Importing them takes seconds."""

import atexit
import importlib
import json
import os
import runpy
import sys
import tempfile
import traceback


def run(script, variables):
    for descriptor, suffix in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{script}.{suffix}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    inherited = {name: os.environ[name] for name in ("PYTHONPATH", "ARTIFACTDB_INTEGRATIONS")}
    os.environ.clear()
    os.environ.update(variables | inherited)
    os.chdir(os.path.dirname(script))
    sys.path[0], tempfile.tempdir, status = os.getcwd(), None, 0
    try:
        runpy.run_path(script, run_name="__main__")
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    for name in ["alembic.command", "sqlalchemy.dialects.sqlite", *sys.argv[1:]]:
        importlib.import_module(name)
    if "triton" in sys.argv:
        sys.modules["triton.runtime.cache"].triton_key()
    for line in sys.stdin:
        if not (pid := os.fork()):
            run(*json.loads(line))
        print(os.waitpid(pid, 0)[1], flush=True)
