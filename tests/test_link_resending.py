"""A part that is sent again keeps its number, however heartbeats bunch up."""

import pytest

from daybreak.broker.links import Links
from daybreak.schema.envelopes import Envelope, Heartbeat, Part, Parts
from daybreak.schema.memory import ONLY, LinkState, Memory
from daybreak.schema.tree import MASTER


@pytest.mark.parametrize("want", [0, 2])
def test_a_later_heartbeat_in_the_same_turn_trims_what_was_to_be_resent(want):
    outbox = {number: Part(bytes([number])) for number in range(1, 6)}
    memory = Memory()
    memory.incarnation.put(ONLY, 1)
    memory.links.put("lon1", LinkState(incarnation=2))

    def read(peer, first):
        return [part for number, part in outbox.items() if number >= first]

    links = Links("site", MASTER, memory, {"lon1": 5}, read, 0.0)
    links.link("lon1").open = bool(want)
    for beat in (Heartbeat(1, 1, 0, want), Heartbeat(1, 3, 0)):
        list(links.receive(Envelope("site", "lon1", MASTER, beat, 2, 1), 1.0, 1.0))
    trimmed = links.take_changes().trimmed["lon1"]
    outbox = {number: part for number, part in outbox.items() if number > trimmed}
    [sent] = (it.envelope for it in links.outgoing(1.0) if isinstance(it.envelope.body, Parts))
    assert dict(enumerate(sent.body.parts, sent.sequence)) == outbox
