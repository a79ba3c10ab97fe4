"""New Day on a real site. The tests follow one another through its days."""

import asyncio
import json
import subprocess

import pytest
import yaml
from sites import Station, days_after, eventually, new_day_in
from traps import with_traps

from daybreak.broker.address import broker_address
from daybreak.broker.amqp import AmqpConnection
from daybreak.broker.topology import Names
from daybreak.consumers.newday import STEPS
from daybreak.schema.requests import Apply
from daybreak.schema.tree import MASTER
from daybreak.schema.views import Applied

SECONDS_TO_NEW_DAY = 5  # enough to apply the definitions on a busy machine


def definitions(site):
    return {
        "site": new_day_in(SECONDS_TO_NEW_DAY) | {"history_days": 1},
        "streams": {
            "daily": {"schedule": "daily", "jobs": {"job": {"run": f"{site.mark}; echo out"}}},
            "asked": {"schedule": "manual", "jobs": {"job": {"run": site.mark}}},
            "long": {
                "schedule": "manual",
                "jobs": {
                    "through": {"run": f"{site.gate('long')}; {site.mark}"},
                    "next": {"run": site.mark, "after": "through"},
                },
            },
            "left": {
                "schedule": "manual",
                "defaults": {"carry_days": 1},
                "jobs": {"fails": {"run": "exit 4"}, "waits": {"run": "true", "after": "fails"}},
            },
        },
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new_day")
    with Station(folder, env=with_traps(folder)) as site:
        site.up()
        for dry_run in (True, False):  # the first loads all that the second needs to be in time
            files = {"site.yaml": site.write(definitions(site)).read_text()}
            site.client.post("apply", Apply(files=files, run_missed=True, dry_run=dry_run), Applied)
        site.await_event("newday.resumed")
        yield site


def at_the_broker(site, box):
    """The consumers and the waiting messages of one of the master's queues."""

    async def ask():
        connection = await AmqpConnection.open(broker_address(site.home), "test", 0)
        channel = await connection.channel()
        queue = Names(site.home.identity().site).queue(MASTER, box)
        found = (await channel.call(channel.raw.queue_declare, queue, passive=True)).method
        connection.close()
        await connection.closed
        return found.consumer_count, found.message_count

    return asyncio.run(ask())


def end_the_day(site):
    """Once its daily run has ended, which would otherwise be carried over. Returns that run."""
    run = site.await_state("daily/job", "ok")
    site.cli("newday", "--yes")
    return run


def test_the_clock_starts_new_day(site):
    events = [it for it in site.events() if it["event"].startswith("newday.")]
    assert [it["event"] for it in events] == [f"newday.{step}" for step in ("started", *STEPS)]
    assert {(it["workstation"], it["day"]) for it in events} == {("main", site.day)}
    new_day = yaml.safe_load((site.folder / "site.yaml").read_text())["site"]["new_day"]
    assert events[0]["time"] >= f"{site.day}T{new_day}"
    site.await_state("daily/*", "ok")
    assert site.marks() == {f"daily/job@{days_after(site.day, n)}": 1 for n in (-1, 0)}


def test_changes_wait_at_the_broker_while_jobs_and_views_go_on(site):
    before, day = site.day, days_after(site.day)
    through, following = site.json("order", "long")["runs"]
    site.await_state(through, "running")
    assert at_the_broker(site, "commands") == (1, 0)
    (pause := site.folder / "pause-date_changed").touch()
    with subprocess.Popen(site.command("newday", "--yes"), stdout=subprocess.PIPE) as newday:
        site.await_event("newday.link_stopped", day=day)
        with subprocess.Popen(
            site.command("order", "asked", "--json"), stdout=subprocess.PIPE
        ) as order:
            try:
                eventually(lambda: at_the_broker(site, "commands")[1])
                assert [at_the_broker(site, box)[0] for box in ("commands", "link")] == [0, 0]
                eventually(lambda: "suspended" in {it.state for it in site.status.processes})
                site.open_gate("long")
                eventually(lambda: following in site.marks())
                assert site.runs(through)[through].day == site.day == before
                assert order.poll() is newday.poll() is None
            finally:
                pause.unlink()
            assert json.load(order.stdout)["runs"] == [f"asked/job@{day}"]
        assert day in newday.stdout.read().decode()
    assert site.events("newday.resumed", day=day)
    site.await_state(f"long/*@{before}", "ok")
    site.await_state("asked/*", "ok")
    assert list(site.runs("asked/*")) == [f"asked/job@{day}"]
    assert [at_the_broker(site, box)[0] for box in ("commands", "link")] == [1, 1]


def test_unfinished_runs_carry_over_and_then_leave_with_an_alert(site):
    day = site.day
    fails, waits = site.json("order", "left")["runs"]
    site.await_state(fails, "failed")
    end_the_day(site)
    assert set(site.runs()) == {fails, waits, f"daily/job@{days_after(day)}"}
    end_the_day(site)
    eventually(lambda: set(site.runs()) == {f"daily/job@{days_after(day, 2)}"})
    site.await_event("run.skipped", run=waits, reason="expired")
    assert {fails, waits} <= {it["run"] for it in site.json("alerts")}


def test_old_output_and_history_are_cleaned(site):
    old = end_the_day(site)
    assert site.cli("log", old.id).stdout == "out\n"
    assert [it["id"] for it in site.json("runs", "daily", "--day", old.day)] == [old.id]
    end_the_day(site)
    eventually(lambda: not site.runs(day=old.day))
    eventually(lambda: not (site.home.output / old.day).exists())
    assert (site.home.output / days_after(old.day)).exists()
    assert "there is no run" in site.cli("log", old.id, code=1).stderr
    assert set(site.marks().values()) == {1}
