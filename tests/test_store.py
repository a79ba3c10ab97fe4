"""The store gives the same answers on SQLite and on PostgreSQL, and its lease has one holder."""

from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from planning import planner_of
from postgres import PASSWORD, Postgres
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from daybreak.schema.envelopes import Part, Reply
from daybreak.schema.errors import DaybreakError, RefusedError
from daybreak.schema.events import Event
from daybreak.schema.memory import Memory, Posted
from daybreak.schema.patterns import Pattern
from daybreak.schema.requests import Publish
from daybreak.schema.runs import Custody, Run, Status
from daybreak.store import database, tables, upgrading, writing
from daybreak.store.backups import opened_backup, write_backup
from daybreak.store.copying import copy_rows
from daybreak.store.database import REVISION, connect, migrate, open_reader, open_store, revision_of
from daybreak.store.lease import Lease, LeaseLostError
from daybreak.store.reading import Reader, among, matching
from daybreak.store.writing import Store

DAY, NEXT = "2027-01-05", "2027-01-06"
STREAMS = """
a_b: {schedule: daily, jobs: {load: {run: x}, load-2: {run: x}, Load: {run: x}}}
aXb: {schedule: daily, jobs: {load: {run: x}}}
"""


@pytest.fixture(scope="module")
def postgres():
    with Postgres("fsync=off") as server:
        yield server


def migrated(place):
    with connect(place, writer=True) as connection:
        migrate(connection)
    return place


@pytest.fixture(scope="module")
def template(postgres):
    return migrated(postgres.database()).rpartition("/")[2]


@pytest.fixture
def url(postgres, template):
    return postgres.database(f"TEMPLATE {template}")


@pytest.fixture(params=["sqlite", "postgresql"])
def place(request, tmp_path):
    is_file = request.param == "sqlite"
    return migrated(tmp_path / "master.db") if is_file else request.getfixturevalue("url")


@pytest.fixture
def store(place):
    with open_store(place) as connection:
        yield Store(connection)


def runs_of(*days):
    orders = (order for day in days for order in planner_of(STREAMS).scheduled(day, None))
    return [Run(order, Status(), Custody()) for order in orders]


def ids(runs):
    return [run.order.id for run in runs]


def event(name="run.ok", **details):
    return Event(1_800_000_000.125, name, "main", details)


def test_the_migrations_equal_the_tables(store):
    context = MigrationContext.configure(store.connection, opts={"compare_server_default": True})
    assert compare_metadata(context, tables.metadata) == []


def test_a_store_from_a_newer_daybreak_is_refused(store, place):
    store.connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    store.commit()
    with pytest.raises(RefusedError, match="newer daybreak; upgrade"):
        open_store(place)
    assert open_reader(place) is None


def test_runs_come_back_as_they_were_and_in_their_order(store):
    runs = runs_of(NEXT, DAY)
    store.put_runs(runs)
    runs[1].status.state, runs[1].status.reason, runs[1].status.note = "failed", "exit", "a\0b é"
    store.update_runs([runs[1]])
    store.put_runs(runs[:1])
    store.delete_runs([runs.pop().order.id])
    assert store.runs() == runs
    assert store.run(runs[1].order.id) == runs[1]
    assert sorted(store.tally(tables.runs.c.day == NEXT)) == [
        ("failed", "exit", 1),
        ("waiting", None, 3),
    ]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("a_b/load", {"a_b/load"}),
        ("a_b/l*", {"a_b/load", "a_b/load-2"}),
        ("a_*/?oad", {"a_b/load", "a_b/Load"}),
        ("a?b/load", {"a_b/load", "aXb/load"}),
        ("A*/*", set()),
    ],
)
def test_patterns_heed_case_and_take_underscores_literally(store, pattern, names):
    store.put_runs(runs_of(DAY, NEXT))
    found = store.runs(matching(Pattern.parse(f"{pattern}@{DAY}"), DAY))
    assert set(ids(found)) == {f"{name}@{DAY}" for name in names}


def test_the_newest_run_and_the_streams_of_a_grant(store):
    store.put_runs(runs_of(DAY, NEXT))
    assert str(store.newest("a_b", "load", through="2027-02-01")) == f"a_b/load@{NEXT}"
    assert store.last_instance("a_b", DAY) == 1
    assert {run.order.stream for run in store.runs(among(["a_*"]))} == {"a_b"}
    assert store.runs(among([])) == []


def test_ledgers_outbox_and_receipts(store):
    memory = Memory()
    for name in ("kept", "dropped"):
        memory.conditions.put(name, Posted(1.5, "ana"))
    store.save_memory(memory)
    memory.conditions.put("kept", Posted(2.5, "é"))
    memory.conditions.drop("dropped")
    store.save_memory(memory)
    store.add_parts(("lon1", 2**40 + n, Part(bytes([n]), n == 1)) for n in range(3))
    store.trim_outbox({"lon1": 2**40})
    store.put_receipt("k\0" * 5000, DAY, Reply(200, b"{}"))
    store.commit()
    assert store.memory().conditions == {"kept": Posted(2.5, "é")}
    assert store.outbox("lon1", 0) == [Part(b"\1", True), Part(b"\2", False)]
    assert store.last_sent() == {"lon1": 2**40 + 2}
    assert store.receipt("k\0" * 5000) == (True, Reply(200, b"{}"))
    assert store.receipt("other") == (False, None)


def test_any_text_can_be_stored(store):
    events = [event(), event("run.failed", message="a\0b \U0001f305")]
    store.add_events(events, DAY)
    store.acknowledge([2], "a\0b", 5.0)
    store.add_version(1, 5.0, "ana", "a\0b", "1 added", b"\0")
    store.reject(1, 5.0, "erp", "a\0b", Publish(body=b"", message_id="a\0b"), b"\0\xff")
    store.commit()
    assert list(store.events(0, 10)) == [*enumerate(events, 1)]
    assert store.open_alerts() == set()
    assert store.rejected_message(1)[3] == b"\0\xff"


def test_a_sender_keeps_only_its_newest_rejected_messages(store, monkeypatch):
    monkeypatch.setattr(writing, "_REJECTED_BYTES", 2500)
    for number, sender in enumerate(["crm", "erp", "erp", "erp"], 1):
        store.reject(number, 5.0, sender, "no", Publish(body=b""), b"x" * 1000)
    store.trim_rejected("erp")
    assert [row[0] for row in store.rejected(10)] == [1, 3, 4]


def test_a_purge_keeps_the_audit_trail_and_what_is_asked_for(store):
    old, new = runs_of(DAY), runs_of(NEXT)
    for run in (*old, *new):
        run.status.last_day = run.order.day
    store.put_runs([*old, *new])
    store.add_events([event("run.failed"), event("runs.steered", user="ana")], DAY)
    store.add_events([event()], NEXT)
    while store.purge(NEXT, {old[0].order.id}):
        pass
    assert store.runs() == [old[0], *new]
    assert [number for number, _ in store.events(0, 10)] == [2, 3]
    assert store.open_alerts() == set()


def test_a_reader_sees_one_committed_state_and_cannot_write(store, place):
    store.add_events([event()], DAY)
    with open_reader(place) as connection:
        reader = Reader(connection)
        assert reader.last_event() == 0
        store.commit()
        assert reader.last_event() == 0
        connection.rollback()
        assert reader.last_event() == 1
        with pytest.raises(DBAPIError, match=r"read-?only"):
            connection.execute(tables.events.delete())


def test_a_backup_goes_into_either_engine_and_new_runs_come_after_the_old(
    store, place, postgres, tmp_path
):
    store.put_runs(runs_of(DAY))
    store.commit()
    store.put_runs(runs_of(NEXT))  # not committed
    write_backup(place, path := tmp_path / "a.backup", {"key": b"\0k"})
    assert path.stat().st_mode & 0o777 == 0o600
    for other in (tmp_path / "other.db", postgres.database()):
        with (
            opened_backup(path, tmp_path) as (copy, files),
            connect(migrated(other), writer=True) as target,
        ):
            with copy.begin(), target.begin():
                copy_rows(copy, target, tables.metadata.sorted_tables)
            (restored := Store(target)).put_runs(runs_of(NEXT))
            assert (restored.runs(), files) == (runs_of(DAY, NEXT), {"key": b"\0k"})


def test_an_upgrade_takes_a_backup_first_and_without_one_changes_nothing(
    store, place, tmp_path, monkeypatch
):
    store.put_runs(runs_of(DAY))
    store.commit()
    seen, folder = [], tmp_path / "backups"
    monkeypatch.setattr(upgrading, "REVISION", "9999")
    monkeypatch.setattr(upgrading, "migrate", lambda _: seen.append(list(folder.iterdir())))
    with pytest.raises(OSError, match="No such"):
        upgrading._upgrade(place, str(tmp_path / "no" / "folder"))
    upgrading._upgrade(place, str(folder))
    [[backup]] = seen
    with opened_backup(backup, tmp_path) as (copy, _):
        assert (revision_of(copy), Reader(copy).runs()) == (REVISION, runs_of(DAY))


# PostgreSQL alone.


def test_what_is_wrong_with_a_database_is_said_without_its_password(postgres, url):
    latin = postgres.database("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    wrong = {
        url.replace("word", "sword"): "password authentication failed",
        postgres.url("absent"): "does not exist",
        url.replace("%2F", "%zz"): "percent-encoded",
        latin: "encoding is LATIN1",
    }
    for each, words in wrong.items():
        with pytest.raises(DaybreakError, match=words) as caught:
            database.connect(each, writer=True)
        assert not any(part in str(caught.value) for part in (PASSWORD, "p%40ss"))


def test_commits_are_durable_whatever_the_server_prefers(postgres, url):
    postgres.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    with connect(url.replace("postgresql", "postgres", 1), writer=True) as connection:
        assert connection.scalar(text("SHOW synchronous_commit")) == "on"


def test_the_lease_has_one_holder_and_a_deposed_one_cannot_write(url):
    with closing(Lease(url, "main")) as old, closing(Lease(url, "main2")) as new:
        assert old.take(60)
        assert not new.take(60)
        assert new.masters() == {"main", "main2"}
        (store := Store(old.writer)).add_events([event()], DAY)
        assert new.take(0)
        assert (new.taken_from, new.epoch > old.epoch) == ("main", True)
        with pytest.raises(DBAPIError):
            store.commit()
        with pytest.raises(LeaseLostError):
            old.renew(None)
        # Even on a new connection, which has no lock to lose.
        old.writer.rollback()
        store.add_events([event()], DAY)
        with pytest.raises(LeaseLostError):
            store.commit()
        assert Reader(new.writer).last_event() == 0


def test_sites_in_two_schemas_of_one_database_have_a_lease_each(url):
    with connect(url, writer=True) as connection, connection.begin():
        connection.execute(text("CREATE SCHEMA other"))
    other = migrated(f"{url}?options=-csearch_path%3Dother")
    with closing(Lease(url, "main")) as one, closing(Lease(other, "hq")) as two:
        assert one.take(0)
        assert two.take(0)
        one.renew(None)
        assert (one.writer.scalar(text("SELECT 1")), one.masters()) == (1, {"main"})
