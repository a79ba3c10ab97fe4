"""Backups while running, restores that rerun nothing, and moves between the two engines."""

import asyncio
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import pytest
from clusters import Cluster
from pairs import frozen
from postgres import Postgres
from relay import Network
from sites import Station, eventually, new_day_in

from daybreak.consumers.standby import Standby
from daybreak.host.pulse import Pulse
from daybreak.host.roster import end_processes
from daybreak.host.secrets import read_secret, set_secret
from daybreak.schema.errors import RefusedError
from daybreak.schema.requests import OrderStream, SetUser
from daybreak.schema.views import Done, Ordered
from daybreak.store.backups import keep_backup
from daybreak.store.database import BACKUPS


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backup")
    # A private broker would have to boot at each of the many starts.
    with Cluster(folder, 1) as cluster, Network(folder) as network:
        main = network.main
        main.env = cluster.env
        gate = f'until [ -e "{main.folder}/gate-$GATE" ]; do sleep 0.02; done'
        jobs = {
            "first": {"run": f"{main.mark}; {gate}", "workstation": "lon1"},
            "second": {"run": main.mark, "after": ["first"]},
            "third": {"run": main.mark, "after": ["second"], "pool": "etl"},
        }
        network.definitions = {
            "site": new_day_in() | {"services": 1},
            "domains": {"hq": {"manager": "main"}},
            "workstations": {"main": {"domain": "hq"}, "lon1": {"domain": "hq", "pools": ["etl"]}},
            "streams": {"chain": {"schedule": "manual", "vars": {"GATE": ""}, "jobs": jobs}},
        }
        main.up(network.definitions)
        (ticket := folder / "ticket").write_text(main.cli("enroll", "lon1").stdout, "utf-16")
        network["lon1"].up(None, "--join", ticket)
        yield network


def order(network, gate):
    request = OrderStream(target="chain", vars={"GATE": gate})
    chain = network.main.client.post("order", request, Ordered)
    network.await_marks(chain.runs[0])
    return chain


def finish(network, chain, gate):
    network.main.open_gate(gate)
    network.main.await_state(chain.pattern, "ok")


def go_back_in_time(network, name, harm=lambda: None):
    """Back up in the middle of a chain, finish it and begin another, and then restore."""
    main, backup = network.main, network.folder / f"{name}.backup"
    before = order(network, f"before-{name}")
    main.cli("backup", backup)
    finish(network, before, f"before-{name}")
    after = order(network, f"after-{name}")
    main.await_event("run.started", run=after.runs[0])
    restores = len(main.events("store.restored"))
    harm()
    replaced = main.json("restore", backup, "--yes", "--reason", name)["replaced"]
    assert Path(replaced).exists()
    with ThreadPoolExecutor() as pool, frozen(*map(network["lon1"].pid, ("supervisor", "agent"))):
        main.up()
        # Taken now, it would get the id of the instance that only the agents know of.
        request = OrderStream(target="chain", vars={"GATE": f"after-{name}"})
        ordering = pool.submit(main.client.post, "order", request, Ordered)
        assert not wait([ordering], 0.5).done
    later = ordering.result().pattern
    main.await_state(after.runs[2], "held")  # no agent had this one
    main.cli("release", after.runs[2])
    main.open_gate(f"after-{name}")
    patterns = {before.pattern, after.pattern, later}
    for pattern in patterns:
        main.await_state(pattern, "ok")
    assert [main.marks()[run] for each in patterns for run in main.runs(each)] == [1] * 9
    assert main.await_event("store.restored", restores + 1)["reason"] == name
    numbers = [it["seq"] for it in main.events()]
    assert numbers == sorted(set(numbers))


def test_a_backup_master_on_sqlite_is_refused_with_the_fix(network):
    paired = network.definitions | {"domains": {"hq": {"manager": "main", "backup": "lon1"}}}
    assert "daybreak move-store" in network.main.apply(paired, code=2).stderr


def test_a_damaged_sqlite_store_is_restored_and_reruns_nothing(network):
    def damage():
        end_processes(home := network.main.home, gently=False)
        for path in home.path.glob("master.db*"):
            path.write_bytes(b"rubbish" * 1000)

    go_back_in_time(network, "sqlite", damage)


def test_a_restore_that_is_refused_leaves_the_site_running(network):
    main, good = network.main, network.folder / "sqlite.backup"
    (cut := network.folder / "cut.backup").write_bytes(good.read_bytes()[:20_000])
    shutil.copy(good, newer := network.folder / "newer.backup")
    with closing(sqlite3.connect(newer)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "is damaged" in main.cli("restore", cut, "--yes", code=2).stderr
    assert "no backup" in main.cli("restore", main.folder / "site.yaml", "--yes", code=2).stderr
    assert "newer daybreak" in main.cli("restore", newer, "--yes", code=1).stderr
    assert "--yes" in main.cli("restore", good, code=2).stderr
    assert "another workstation's" in network["lon1"].cli("restore", good, "--yes", code=1).stderr
    assert main.pid("master")
    assert network["lon1"].pid("agent")


def test_a_site_moves_to_postgresql_is_restored_there_and_moves_back(network, postgres):
    main, url = network.main, postgres.database()
    main.home.settings.write_text("# ours\nlog_files = 5\n")
    chain = order(network, "move")
    assert "does not exist" in main.cli("move-store", f"{url}x", "--yes", code=1).stderr
    main.cli("move-store", url, "--yes")
    assert not main.home.master_store.exists()
    main.up()
    finish(network, chain, "move")
    main.client.post("users", SetUser(name="left", verb="add", roles=["admin"]), Done)

    def change_users():
        main.client.post("users", SetUser(name="left", verb="remove"), Done)
        main.client.post("users", SetUser(name="came", verb="add", roles=["viewer"]), Done)

    go_back_in_time(network, "postgresql", change_users)
    assert [each["name"] for each in main.json("user", "list")] == ["came"]

    # A drill on another machine must not replace the store that is in use.
    drill = Station(network.folder, "drill")
    refusal = drill.cli("restore", network.folder / "postgresql.backup", "--yes", code=1)
    assert "is using that database" in refusal.stderr
    assert not drill.home.key.exists()

    main.await_log()
    chain, reconciled = order(network, "back"), len(main.events("link.reconciled"))
    main.cli("move-store", "sqlite", "--yes")
    assert main.home.settings.read_text() == "# ours\nlog_files = 5\n"
    main.up()
    finish(network, chain, "back")
    main.await_log()
    assert len(main.events("link.reconciled")) == reconciled
    # Nor may a master that still has the old URL lead the site from there.
    with pytest.raises(RefusedError, match="has moved"):
        asyncio.run(asyncio.wait_for(Standby(main.home, url).wait(Pulse(main.home, "x")), 30))


def test_a_lost_machine_comes_back_from_its_backup_alone(network):
    main, backup = network.main, network.folder / "whole.backup"
    set_secret(main.home, "DB_PASSWORD", b"s3cret")
    (main.home.path / "broker.json").write_text(access := '{"password": "", "ports": {}}')
    chain = order(network, "lost")
    main.cli("backup", backup)
    finish(network, chain, "lost")
    end_processes(main.home, gently=False)
    shutil.rmtree(main.home.path)
    main.cli("restore", backup)
    main.up()
    network.await_links("up", "lon1")
    assert read_secret(main.home, "DB_PASSWORD") == b"s3cret"
    assert (main.home.path / "broker.json").read_text() == access
    # What ran on the lost machine cannot be known, so it waits for an operator.
    known = ["ok", "held", "ok"]
    eventually(lambda: [it.state for it in main.runs(chain.pattern).values()] == known)
    assert set(main.marks().values()) == {1}


def test_an_agent_goes_back_to_the_store_of_before_an_upgrade(network):
    main, lon1 = network.main, network["lon1"]
    chain = order(network, "agent")
    own, foreign = (
        keep_backup(it.home.agent_store, it.home.path / BACKUPS, "before-upgrade")
        for it in (main, lon1)
    )
    finish(network, chain, "agent")
    assert "another workstation's" in main.cli("restore", foreign, "--yes", code=1).stderr
    main.await_log()
    reconciled = len(main.events("link.reconciled", peer="main"))
    main.cli("restore", own, "--yes")
    main.up()
    main.await_event("link.reconciled", reconciled + 1, peer="main")
    main.await_state(chain.pattern, "ok")
    assert set(main.marks().values()) == {1}
