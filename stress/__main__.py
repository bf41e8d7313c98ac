import argparse
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import stress
from stress.audit import audit
from stress.supervisor import Plan, supervise

parser = argparse.ArgumentParser("python -m stress", description=stress.__doc__)
parser.add_argument("--processes", type=int, default=8)
parser.add_argument("--threads", type=int, default=2, help="in each process")
parser.add_argument("--operations", type=int, default=20_000, help="in all")
parser.add_argument("--kills", type=int, default=20, help="SIGKILLs, spread over the run; as many SIGSTOPs are sent")
parser.add_argument("--seconds", type=float, default=300, help="after which the run ends, done or not")
parser.add_argument("--seed", type=int, default=0, help="fixes each thread's choices, but not the kernel's scheduling")
parser.add_argument("--folder", type=Path, help="a new folder in which to keep the stores and the journal")
options = vars(parser.parse_args())

with tempfile.TemporaryDirectory(prefix="artifactdb-stress-") as scratch:
    if kept := options.pop("folder"):
        kept.mkdir(parents=True)
    plan = Plan(kept or Path(scratch), **options)
    run, faults = supervise(plan), audit(plan.folder)
for name, value in asdict(run).items():
    print(f"{name}: {value}")
for name, found in faults.items():
    print(f"{name}: {len(found)}", *found[:5], sep="\n    ")
sys.exit(any(faults.values()) or run.operations < plan.operations)
