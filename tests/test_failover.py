"""Two masters on PostgreSQL: one is active, and the other takes over with no operator."""

import os
import shutil
import signal
import subprocess

import pytest
from pairs import Pair, frozen
from postgres import Postgres, through
from relay import Cable, Network
from sites import days_after, eventually

from daybreak.broker.address import broker_address
from daybreak.consumers import lifecycle
from daybreak.consumers.newday import STEPS
from daybreak.host.roster import end_processes, role_command
from daybreak.host.status import read_site_view
from daybreak.schema.errors import UnreachableError
from daybreak.schema.requests import SetCondition
from daybreak.schema.views import Done


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with Postgres() as postgres, Pair(tmp_path_factory.mktemp("pair"), postgres) as pair:
        pair.main.up(pair.definitions, "--run-missed")
        pair.join("main2")
        yield pair


def await_takeover(standby):
    eventually(lambda: read_site_view(standby.home).active)


def test_the_backup_takes_over_from_a_dead_master(pair):
    active, standby = pair.roles()
    with pair.chain("dead") as chain, frozen(active.pid("supervisor")):
        os.kill(active.pid("master"), signal.SIGKILL)
        active.open_gate("dead")
        active.await_state(chain.pattern, "ok")  # its gateway has found the other master
    assert pair.roles() == (standby, active)
    for station in (active, standby):
        station.await_event("master.took_over", workstation=standby.name)


def test_a_frozen_master_that_wakes_can_neither_write_nor_command(pair):
    active, standby = pair.roles()
    standby.await_log()
    pid, taken = active.pid("master"), len(standby.events("master.took_over"))
    with pair.chain("frozen") as chain, frozen(active.pid("supervisor"), pid):
        # It is handed this request for the resource, and finds it when it wakes.
        active.open_gate("frozen")
        standby.await_state(chain.pattern, "ok")
    assert pair.roles() == (standby, active)
    standby.await_event("master.stood_down", workstation=active.name)
    assert active.pid("master") == pid
    assert len(standby.events("master.took_over")) == taken + 1


def test_a_master_cut_off_from_the_store_stands_down(pair):
    active, standby = pair.roles()
    with pair.chain("cut") as chain:
        pair.cables[f"{active.name} store"].black_hole()
        active.open_gate("cut")
        standby.await_state(chain.pattern, "ok")
        eventually(lambda: pair.state(active) == "starting")
        pair.mend()
    assert pair.roles() == (standby, active)


def test_new_day_happens_once_when_each_master_dies_in_its_middle(pair):
    day = days_after(pair.main.day)
    pauses = [pair.folder / f"pause-{step}" for step in ("date_changed", "ordered")]
    for pause in pauses:
        pause.touch()
    with subprocess.Popen(pair.main.command("newday", "--yes")) as command:
        for pause in pauses:
            eventually(pause.with_name(pause.name.replace("pause", "paused")).exists)
            active, standby = pair.roles("suspended")
            os.kill(active.pid("master"), signal.SIGKILL)
            await_takeover(standby)
            pause.unlink()
    assert command.returncode == 0
    for station in pair.stations.values():
        station.await_event("newday.resumed", day=day)
        steps = [it for it in station.events(day=day) if it["event"].startswith("newday.")]
        assert [it["event"] for it in steps] == [f"newday.{it}" for it in ("started", *STEPS)]
        assert len({it["workstation"] for it in steps}) == 2
    pair.main.await_state(f"daily/job@{day}", "ok")
    assert pair.main.marks()[f"daily/job@{day}"] == 1


def test_the_site_outlives_a_crash_of_postgresql(pair):
    pair.roles()
    with pair.chain("crash"):
        pair.postgres.kill()
        pair.main.open_gate("crash")
        eventually(lambda: {pair.state(it) for it in pair.stations.values()} == {"starting"})
        pair.postgres.start()
        pair.roles()


def test_switchover_returns_once_the_other_master_is_active(pair):
    if pair.roles()[0] is pair.main:
        eventually(lambda: pair.main.cli("switchover", code=None).returncode == 0)
    eventually(lambda: pair.roles() == (pair["main2"], pair.main))  # a pulse is a second behind
    alone = pair.definitions | {"domains": {"hq": {"manager": "main"}}}
    assert "daybreak switchover" in pair.main.apply(alone, code=1).stderr
    with pair.chain("switchover"):
        said = eventually(lambda: pair.main.cli("switchover", code=None).stdout)
        assert said == "the master now runs on main\n"
        assert read_site_view(pair.main.home).active


def test_a_remote_command_passes_over_a_gateway_that_is_silent(pair):
    token = pair["main2"].home.token.read_text()
    urls = ",".join(pair[name].home.gateway_url.read_text() for name in ("main", "main2"))
    remote = Network(pair.folder, {"DAYBREAK_URL": urls, "DAYBREAK_TOKEN": token})["remote"]
    with frozen(pair.main.pid("supervisor"), pair.main.pid("gateway")):
        assert remote.json("runs", "daily/*")
        with pytest.raises(UnreachableError, match="may still take effect"):
            pair.main.client.post("conditions", SetCondition(name="late"), Done, within=0.2)


def test_both_logs_hold_the_same_events_once_and_in_order(pair):
    count = len(pair.main.events())
    eventually(lambda: len(pair["main2"].events()) >= count)
    one, other = (it.events()[:count] for it in pair.stations.values())
    assert [it["seq"] for it in one] == [*range(1, count + 1)]
    assert [(it["seq"], it["event"]) for it in one] == [(it["seq"], it["event"]) for it in other]
    assert set(pair.main.marks().values()) == {1}


def test_another_site_cannot_use_the_database(pair, tmp_path):
    stranger = Network(tmp_path).main
    lifecycle.prepare(stranger.home, "main")
    environment = os.environ | {"DAYBREAK_DATABASE_URL": pair.main.env["DAYBREAK_DATABASE_URL"]}
    command = role_command(stranger.home, "master")
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "holds another site" in done.stderr


def test_a_lost_master_is_replaced_while_the_other_goes_on(pair):
    backup, home = pair.folder / "main2.backup", pair["main2"].home
    pair["main2"].cli("backup", backup)
    end_processes(home, gently=False)
    shutil.rmtree(home.path)
    assert "--keep-store" in pair["main2"].cli("restore", backup, "--yes", code=1).stderr
    pair["main2"].cli("restore", backup, "--keep-store")
    pair["main2"].up()
    with pair.chain("replaced"):
        assert pair.roles() == (pair.main, pair["main2"])
    assert not pair.main.events("store.restored")


def test_a_master_with_the_store_and_no_broker_is_replaced(pair):
    main, other = pair.roles()
    cable = pair.cables["its broker"] = Cable()
    cable.reset()
    other.home.settings.write_text(
        f'broker_url = "{through(cable, broker_address(main.home).url)}"'
    )
    main.await_log()
    taken = len(main.events("master.took_over", workstation="main"))
    with frozen(main.pid("supervisor")):
        os.kill(main.pid("master"), signal.SIGKILL)
        await_takeover(other)
    main.await_event("master.took_over", taken + 1, workstation="main")
    assert pair.roles() == (main, other)
