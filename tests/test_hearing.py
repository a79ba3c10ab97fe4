"""When silence means that a link is down, and when a link is slow."""

from daybreak.broker.links import Links
from daybreak.consumers.hearing import Hearing
from daybreak.schema.envelopes import Envelope, Heartbeat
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


def test_heartbeats_that_waited_out_an_outage_do_not_make_a_link_slow():
    links = Links("site", "@master", Memory(), {}, lambda *_: [], 1)
    hearing = Hearing(links, lambda *_: None)
    peer = hearing.expect("lon2", 0)

    def hear(now, trip):
        beat = Heartbeat(links.incarnation, 0, 0, pong=now - trip)
        list(links.receive(envelope := Envelope("site", "lon2", "@master", beat, 1), now, now))
        hearing.heard(envelope, now)
        return peer.round_trip

    assert [hear(now, 0.125) for now in (2, 4, 6)] == [None, None, 0.125]
    burst = [hear(20, trip) for trip in (12, 10, 8, 6, 4, 2)]
    assert {*burst, hear(22, 1.5), hear(24, 0.125)} == {0.125}
    assert [hear(now, 0.75) for now in (26, 28, 30)] == [0.125, 0.125, 0.75]
