"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all, and prints their tables as Markdown."""

import compileall
import importlib
import pkgutil
import sys

import benchmarks
from benchmarks.harness import ROOT

NAMES = [module.name[6:] for module in pkgutil.iter_modules(benchmarks.__path__) if module.name.startswith("bench_")]

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"No benchmark is called {', '.join(sorted(unknown))}. Choose from: {', '.join(NAMES)}.")
# As pip does on installing. Under PYTHONDONTWRITEBYTECODE, only our side would compile its source at every start.
compileall.compile_dir(ROOT / "artifactdb", quiet=1)
for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}\n", flush=True)
    importlib.import_module(f"benchmarks.bench_{name}").main()
