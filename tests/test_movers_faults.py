"""A destination file is whole or absent, whatever is killed in the middle of its copy."""

import asyncio
import re
from contextlib import suppress

import psutil
from moving import MIB
from sites import eventually

from daybreak.broker.address import broker_address
from daybreak.broker.amqp import AmqpConnection


def outlast_the_consumer_timeout(main):
    """Returns once the broker has ended a consumer for keeping a message."""

    async def keep_a_message():
        connection = await AmqpConnection.open(broker_address(main.home), "slow", 10)
        channel = await connection.channel()
        await channel.call(channel.raw.queue_declare, "slow", exclusive=True)
        await channel.call(channel.raw.basic_consume, "slow", lambda *_: None)
        channel.raw.basic_publish("", "slow", b"")
        error = await asyncio.wait_for(channel.closed, 30)
        connection.close()
        return error

    assert "timed out" in str(asyncio.run(keep_a_message()))


def processes_of(station):
    return psutil.Process(station.pid("supervisor")).children(recursive=True)


def read_if_there(path):
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return b""


def test_a_copy_outlasts_the_consumer_timeout_its_agent_and_the_broker(site, place):
    there = place("sftp")
    lane = site.lane("long", destination=there, mode="move", rate="2MiB/s", stall="10m")
    files = lane.put(12 * MIB, "a") | lane.put(10, "b")
    lane.request(*files)
    eventually(there.unfinished)
    there.server.signal("suspend")
    try:
        outlast_the_consumer_timeout(site.main)
        for role in ("agent", "broker"):
            assert lane.source.files() == files and "a" not in there.files()
            site.restart(role)
    finally:
        there.server.signal("resume")
    assert [it.attempts for it in lane.await_done(2)] == [1, 1]
    assert (lane.source.files(), lane.destination.files()) == ({}, files)


def test_moves_resume_after_their_mover_and_their_servers_are_killed(site, place):
    keys = {"mode": "move", "rate": "4MiB/s", "retry_delay": "250ms", "retries": 10, "apply": False}
    lanes = [site.lane(it, destination=place(it), **keys) for it in ("sftp", "ftps", "s3")]
    site.apply()
    for lane in lanes:
        files = lane.put(80 * MIB, "a")
    for lane in lanes:
        lane.request("a")

    def nothing_is_lost_or_partial():
        return all(it.source.files() == files and "a" not in it.destination.files() for it in lanes)

    eventually(lambda: all(sum(it.destination.unfinished()) >= 8 * MIB for it in lanes))
    commands = [it.as_dict(["cmdline", "environ"]) for it in processes_of(site.main)]
    site.kill("mover", "main")
    assert nothing_is_lost_or_partial()

    for lane in lanes:
        again = lane.await_view("a", lambda it: it.attempts == 2 and it.bytes >= 8 * MIB)
        assert again.state == "active" and sum(lane.destination.unfinished()) >= 8 * MIB
        lane.destination.server.kill()
    for lane in lanes:
        eventually(lambda lane=lane: lane.events("transfer.retrying")[1:])
    assert nothing_is_lost_or_partial()
    for lane in lanes:
        del site.definitions["actions"][lane.name]["rate"]
    site.apply()
    for lane in lanes:
        lane.destination.server.start()
    for lane in lanes:
        lane.await_done(1)
        there = lane.destination
        assert (lane.source.files(), there.files(), there.unfinished()) == ({}, files, [])
        assert lane.events("transfer.done")[0]["resumed"] >= 8 * MIB

    home = site.main.home.path
    stored = [it for it in home.rglob("*") if it.is_file() and "secrets" not in it.parts]
    seen = b"".join([str(commands).encode(), *map(read_if_there, stored)])
    for value in (value for lane in lanes for value in lane.destination.secrets.values()):
        assert max(re.split(rb"[\n:]", value), key=len) not in seen


def test_retries_back_off_and_what_a_failure_left_goes_when_its_server_is_back(site, place):
    there = place("sftp")
    lane = site.lane("away", destination=there, rate="1MiB/s", retries=3, retry_delay="250ms")
    files = lane.put(30 * MIB, "a")
    (request,) = lane.request("a")
    eventually(there.unfinished)
    there.server.kill()
    assert lane.await_state("a", "failed").attempts == 4
    site.main.await_event("transfer.failed", run=request)
    delays = [it["message"].rpartition(" ")[2] for it in lane.events("transfer.retrying")]
    assert delays == ["0.25s", "0.5s", "1s"]
    assert request in site.main.cli("alerts").stdout

    site.restart("agent")
    assert there.unfinished()
    there.server.start()
    eventually(lambda: not there.unfinished())
    assert lane.source.files() == files


def test_a_job_that_waits_at_a_server_alerts_if_the_login_is_refused(site, place):
    there = place("sftp")
    pinned = there.endpoint.pop("host_key")
    jobs = {"fetch": {"transfer": {"action": "inbound", "path": "*.csv", "wait": True}}}
    lane = site.lane("inbound", there, jobs=jobs, settle="500ms")
    files = lane.put(10, "a.csv")
    site.main.cli("order", "inbound")
    assert "host_key" in site.main.await_event("transfer.watch_failed")["message"]

    key = site.main.cli("host-key", there.endpoint["url"]).stdout.strip()
    assert key == pinned
    site.definitions["actions"]["inbound"]["from"]["host_key"] = key
    site.apply()
    site.main.await_state("inbound/fetch", "ok")
    assert lane.destination.files() == files


def test_movers_on_two_workstations_of_which_one_goes_away(site):
    site.network.join("far")
    lane = site.lane("spread", concurrency=2, workstations=["main", "far"], rate="1MiB/s")
    files = lane.put(20 * MIB, "a") | lane.put(12 * MIB, "b")
    lane.request(*files)
    assert lane.await_copying("b").mover == "agent-1"
    assert site.network["far"].pid("mover", "spread.agent-1") and not lane.agents()
    site.network.cables["far"].black_hole()

    views = lane.await_done(2)
    assert "on far fell silent" in lane.events("transfer.retrying")[0]["message"]
    assert [it.attempts for it in views] == [1, 2]
    assert {it.mover for it in views} <= {"main", "agent-2"}  # the odd ones are on `far`
    assert lane.destination.files() == files
    eventually(lambda: not site.network["far"].pid("mover", "spread.agent-1"))
