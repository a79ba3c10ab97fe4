"""When silence means that a link is down."""

from daybreak.broker.links import Links
from daybreak.consumers.hearing import Hearing
from daybreak.schema.memory import Memory


def test_a_slow_start_of_the_broker_is_not_a_peers_silence():
    changes = []
    links = Links("site", "@master", Memory(), {}, lambda *_: [], 0)
    hearing = Hearing(links, lambda *change: changes.append((second, *change)))
    hearing.allow_for_broker()
    for second in range(100):
        if second == 40:
            hearing.connected(second)
        hearing.check(["main"], second)
    assert changes == [(56, "main", False)]
