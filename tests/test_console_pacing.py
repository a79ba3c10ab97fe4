"""How often consoles may look, on a made-up clock."""

from itertools import pairwise

import pytest

from daybreak.gateway.console_pacing import Pace

STEP = 0.05


def looks(cost, position_at, seconds):
    """The times of the rounds that changes bring about, after one at the start."""
    pace, times, seen = Pace(0, 0), [], 0
    pace.spend(cost)
    for now in (STEP * n for n in range(1, round(seconds / STEP))):
        position = position_at(now)
        if pace.allows(now, position) and position != seen:
            pace.begin_round()
            pace.spend(cost)
            times.append(now)
            seen = position
    return times


@pytest.mark.parametrize("cost", [0.01, 0.1, 0.5])
def test_lone_changes_are_shown_at_once(cost):
    times = looks(cost, lambda now: int(now / 2), 11)
    assert len(times) == 5
    assert all(0 <= time - 2 * n < 0.4 for n, time in enumerate(times, 1))


@pytest.mark.parametrize("cost", [0.01, 0.1, 0.5])
def test_a_torrent_is_sampled_within_a_small_share(cost):
    times = looks(cost, lambda now: int(1000 * max(0, now - 2)), 62)
    assert cost * len(times) / 60 < 0.08
    assert max(after - before for before, after in pairwise(times)) < 8


def test_no_costly_round_meets_the_start_of_a_torrent():
    assert looks(0.5, lambda now: int(1000 * max(0, now - 2)), 20)[0] > 5
