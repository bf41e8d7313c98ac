"""Starts the worker processes, kills, stops and replaces them, and watches for hangs."""

import importlib
import multiprocessing
import os
import random
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from stress import journal
from stress.worker import Worker, open_stores

# An operation that takes this long has hung.
_HANG_S = 60
_LONGEST_STOP_S = 0.3
_OPERATIONS_PER_ROUND = 100

_forking = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Plan:
    folder: Path
    processes: int
    threads: int
    operations: int
    kills: int
    seconds: float
    seed: int


@dataclass
class Run:
    operations: int = 0
    kills: int = 0
    stops: int = 0
    forks: int = 0
    seconds: int = 0


class _Board:
    """Shared memory with one writer for each cell, because a lock would die with a killed holder."""

    def __init__(self, plan: Plan) -> None:
        self.done = _forking.RawArray("q", plan.processes * plan.threads)
        self.busy_since = _forking.RawArray("d", plan.processes * plan.threads)
        self.round = _forking.RawValue("q", 0)
        self.over = _forking.RawValue("b", False)


def supervise(plan: Plan) -> Run:
    importlib.import_module("artifactdb.repository.migrate")  # Once here, and not in each of a thousand children.
    board, run, chance, started = _Board(plan), Run(), random.Random(plan.seed), time.monotonic()
    # Every descendant inherits the writing end, so the other end says when the last orphan has gone.
    all_gone, alive = multiprocessing.Pipe(duplex=False)

    def start(seat: int) -> multiprocessing.Process:
        board.busy_since[seat * plan.threads : (seat + 1) * plan.threads] = [time.monotonic()] * plan.threads
        process = _forking.Process(target=_work, args=(plan, board, seat, f"{plan.seed}.{seat}.{run.kills}"))
        process.start()
        return process

    def kill(seat: int) -> None:
        workers[seat].kill()
        workers[seat].join()
        stopped.pop(seat, None)
        if workers[seat].exitcode not in (0, -signal.SIGKILL):
            journal.note(plan.folder, "errors", f"a worker ended with the status {workers[seat].exitcode}")

    workers, stopped = [start(seat) for seat in range(plan.processes)], {}
    try:
        while (
            run.operations < plan.operations or run.kills < plan.kills
        ) and time.monotonic() < started + plan.seconds:
            time.sleep(0.01)
            run.operations, now = sum(board.done), time.monotonic()
            board.round.value = run.operations // _OPERATIONS_PER_ROUND
            for seat in [seat for seat, until in stopped.items() if now > until]:
                os.kill(workers[seat].pid, signal.SIGCONT)
                del stopped[seat]
            if hung := [cell for cell, since in enumerate(board.busy_since) if now - since > _HANG_S]:
                journal.note(plan.folder, "hangs", f"thread {hung[0]} has not finished an operation in {_HANG_S} s")
                break
            if run.kills < plan.kills * min(run.operations / plan.operations, 1):
                kill(victim := chance.randrange(plan.processes))
                run.kills += 1
                workers[victim] = start(victim)
                sleeper = chance.randrange(plan.processes)
                os.kill(workers[sleeper].pid, signal.SIGSTOP)
                stopped[sleeper] = now + chance.uniform(0, _LONGEST_STOP_S)
                run.stops += 1
        board.over.value = True
        for seat in stopped:
            os.kill(workers[seat].pid, signal.SIGCONT)
        alive.close()
        if not all_gone.poll(_HANG_S):
            journal.note(plan.folder, "hangs", f"a process has not exited in {_HANG_S} s")
    finally:
        for seat in range(plan.processes):
            kill(seat)
    run.operations, run.seconds = sum(board.done), round(time.monotonic() - started)
    run.forks = sum(line == ["fork"] for line in journal.read(plan.folder))
    return run


def _work(plan: Plan, board: _Board, seat: int, name: str) -> None:
    stores = open_stores(plan.folder)

    def loop(cell: int) -> None:
        worker = Worker(plan.folder, stores, f"{name}.{cell}", lambda: board.round.value)
        while not board.over.value:
            worker.step()
            board.done[cell] += 1
            board.busy_since[cell] = time.monotonic()

    threads = [threading.Thread(target=loop, args=(seat * plan.threads + each,)) for each in range(plan.threads)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
