"""What keeps credentials private, and publishers' queues few."""

import sys

from daybreak.cli.confidential import keep_output_private
from daybreak.consumers.queue_census import MOST_QUEUES, too_many


def test_a_file_that_gets_credentials_becomes_private(tmp_path, monkeypatch):
    path = tmp_path / "lon3.ticket"
    with path.open("w") as file, monkeypatch.context() as patch:
        path.chmod(0o644)
        patch.setattr(sys, "stdout", file)
        keep_output_private()
    assert path.stat().st_mode & 0o777 == 0o600


def test_only_those_who_have_made_too_many_queues_are_named():
    counts = {"s.publisher.shop.": 1, "s.publisher.bank.": 0, "amq.gen-": 1, "s.agent.": 1}
    queues = [f"{stem}{n}" for stem, over in counts.items() for n in range(MOST_QUEUES + over)]
    found = dict(too_many(queues, "s.publisher."))
    assert found.keys() == {"queues:shop", "queues:amq.gen-"}
    assert "daybreak publisher remove shop" in found["queues:shop"]
