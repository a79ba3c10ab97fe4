"""The stores of every released format open whole, and their site goes on."""

from compression import zstd
from itertools import count
from pathlib import Path

import pytest
from simulation.example import Example

from daybreak.store.database import REVISION, open_store
from daybreak.store.reading import Reader

FORMATS = sorted(Path(__file__).with_name("stores").glob("0*"))


def upgraded(kept, folder):
    (path := folder / kept.stem).write_bytes(zstd.decompress(kept.read_bytes()))
    with open_store(path) as connection:
        connection.connection.driver_connection.execute("PRAGMA journal_mode=DELETE")
    return path.read_bytes()


def test_todays_format_is_among_them():
    assert FORMATS[-1].name == REVISION


@pytest.mark.parametrize("kept", FORMATS, ids=lambda it: it.name)
def test_a_site_goes_on_from_its_stores(kept, tmp_path):
    site = Example("unused: {}", start="2027-03-02 00:31")
    hosts = {"master": site.world.master, "agent": site.world.hosts["main"]}
    for name, host in hosts.items():
        host.crash()
        host.disk.put_back(upgraded(kept / f"{name}.db.zst", tmp_path))
    site._numbers = count(1000)  # the stores remember the keys of the calls that made them
    site.world.network.wipe()
    site.outage("2027-03-02 00:32")

    store = Reader(hosts["master"].node.store.connection)
    assert list(store.definitions(1).streams["s"].jobs) == ["extract", "check", "load", "report"]
    assert "the printer is away" in [it.details.get("reason") for _, it in store.events(0, 1000)]
    assert "run.late" in [event.event for _, event, *_ in store.alerts(open_only=True, limit=9)]
    assert list(store.memory().users) == ["ada"]
    store.connection.rollback()
    assert site.conditions() == ["extracted@2027-03-01"]
    assert site.states("extract", "check", "load", "report") == "ok waiting waiting held"

    site.steer("confirm", "check")
    site.until("2027-03-02 02:00")
    assert site.states("load", "extract@2027-03-02") == "ok ok"
    assert site.starts("extract") == []
