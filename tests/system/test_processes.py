import time

from artifactdb.system.processes import Process


def test_a_pause_between_two_clocks_does_not_move_the_time_of_the_start(monkeypatch):
    process, own, pauses = Process.current(), time.clock_gettime_ns, iter([10**10])
    expected = process.start_time_ns()
    monkeypatch.setattr(time, "clock_gettime_ns", lambda clock: own(clock) + next(pauses, 0))
    assert abs(process.start_time_ns() - expected) < 10**9
