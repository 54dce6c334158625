import time

from drqv2.reporting.timer import StageTimer


def test_inner_stages_and_untimed_gaps_are_not_counted_for_the_outer(monkeypatch):
    now = 0
    monkeypatch.setattr(time, "perf_counter", lambda: now)
    timer = StageTimer()
    now += 1
    with timer.stage("physics"):
        now += 2
        with timer.stage("rendering"):
            now += 4
        now += 8
        wall, seconds = timer.lap()
        now += 16
    assert (wall, seconds["physics"], seconds["rendering"]) == (15, 10, 4)
    assert timer.lap()[1]["physics"] == 16
