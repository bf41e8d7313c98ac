"""The script that renews a lease for as long as its holder lives, and releases it if the holder is killed.

This takes a process. A thread would stop whenever a compiler holds the GIL, and other hosts have no process table
to tell them that the builder is only busy. Most builds are over before the first beat, so nothing slow is imported
until then.

Its arguments are the holder's pid and the seconds between beats. The rest comes on its input, as JSON, since that
holds the password.
"""

import os
import sys
import time

_GLANCE_S = 0.1


def main(holder: int, beat_s: float, orders: bytes) -> None:
    while _outlives(holder, beat_s):
        _execute(orders, "renew")
    _execute(orders, "release")


def _outlives(holder: int, seconds: float) -> bool:
    # The end of a pipe would not tell: the holder's forked children keep it open.
    until = time.monotonic() + seconds
    while os.getppid() == holder:
        if time.monotonic() >= until:
            return True
        time.sleep(min(_GLANCE_S, seconds))
    return False


def _execute(text: bytes, statement: str) -> None:
    import contextlib
    import json
    import signal

    orders = json.loads(text)
    sys.path[:] = orders["path"]
    import psycopg

    # If the server is frozen for a whole term the lease is lost, and the alarm ends this process.
    signal.setitimer(signal.ITIMER_REAL, orders["lease"]["term_ms"] / 1000)
    with contextlib.suppress(psycopg.Error), psycopg.connect(**orders["connect"]) as connection:
        connection.execute(orders[statement], orders["lease"])
    signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), sys.stdin.buffer.read())
