"""The domain tree, with real processes over TLS. The tests share one site.

Each passes alone, but the last three change the tree for good.
"""

import asyncio
import os
import shutil
import subprocess
from urllib.parse import urlsplit

import pika
import pytest
import yaml
from pairs import frozen
from relay import Network
from sites import eventually, new_day_in

from daybreak.broker.access import read_access
from daybreak.broker.address import BrokerAddress, broker_address
from daybreak.broker.amqp import AmqpConnection, ClosedError
from daybreak.broker.post import Post
from daybreak.broker.sealing import seal
from daybreak.broker.topology import Names, key
from daybreak.host.roster import find_processes
from daybreak.schema.envelopes import Call, Envelope, Heartbeat
from daybreak.schema.requests import Apply, OrderStream, Preview, Steer
from daybreak.schema.tree import MASTER
from daybreak.schema.views import Applied, Ordered, Previewed

SITE = """
domains:
  hq: {manager: main}
  emea: {parent: hq, manager: lon1, backup: lon2}
  apac: {parent: hq, manager: tok1}
workstations:
  main: {domain: hq}
  lon1: {domain: emea, gateway: true}
  lon2: {domain: emea, pools: [etl], slots: 2}
  lon3: {domain: emea, critical: true, mailman: fast, pools: [etl], slots: 2}
  tok1: {domain: apac}
  dmz: {domain: apac, kind: standard}
streams:
  hop:
    schedule: manual
    jobs:
      first: {workstation: lon3, run: "GATE; MARK"}
      second: {workstation: tok1, run: "MARK", after: [first]}
      guarded: {workstation: dmz, run: "MARK", after: [first]}
      third: {workstation: lon2, run: "MARK", after: [second]}
  talk:
    schedule: manual
    jobs:
      long: {workstation: lon3, run: "echo one; GATE; echo two; sleep 600"}
      next: {workstation: tok1, run: "MARK", after: [long]}
  pool:
    schedule: manual
    defaults: {pool: etl}
    jobs: {a: {run: "GATE"}, b: {run: "GATE"}}
  one:
    schedule: manual
    jobs:
      lon2: {workstation: lon2, run: "MARK"}
      lon3: {workstation: lon3, run: "MARK"}
      tok1: {workstation: tok1, run: "MARK"}
      dmz: {workstation: dmz, run: "MARK"}
  daily:
    schedule: daily
    defaults: {confirm: true}
    jobs:
      lon2: {workstation: lon2, run: "true"}
      lon3: {workstation: lon3, run: "true"}
"""
JOINED = ("lon1", "lon2", "lon3", "tok1", "dmz")


class Site(Network):
    def start(self):
        main = self.main
        text = SITE.replace("MARK", main.mark).replace("GATE", main.gate("'${DAYBREAK_RUN#*/}'"))
        self.definitions = yaml.safe_load(text) | {"site": new_day_in() | {"services": 1}}
        main.home.path.mkdir()
        main.home.settings.write_text('listen = "127.0.0.1"\n')
        main.up(self.definitions)
        self.names = Names(main.home.identity().site)
        self.join(*JOINED)
        eventually(lambda: all((self.view(it).plan_day or "") > main.day for it in JOINED))
        for mailman in ("main", "fast"):  # the manager's, the backup's and the parent's
            eventually(lambda it=mailman: consumers_of(self, self.names.mail("emea", it)) == 3)

    def order(self, target, **options):
        """The ids of the new runs, by job."""
        ordered = self.main.client.post("order", OrderStream(target=target, **options), Ordered)
        return {run.partition("/")[2].partition("@")[0]: run for run in ordered.runs}

    def let_end(self, run):
        self.main.open_gate(run.partition("/")[2])

    def state(self, run, at="main"):
        return self[at].runs(run)[run].state

    def runs_a_job(self, name):
        return self.main.await_state(self.order(f"one/{name}")[name], "ok").id


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("tree")) as site:
        site.start()
        # It takes a while to give up, so a copy of one home runs beside the first tests.
        twin, skip = site["twin"], shutil.ignore_patterns("run")
        with frozen(*(each.pid for each in find_processes(site["dmz"].home))):
            shutil.copytree(site["dmz"].home.path, twin.home.path, ignore=skip)
        with subprocess.Popen(twin.command("up", "-d"), stderr=subprocess.PIPE, text=True) as up:
            site.twin = up
            yield site
            up.terminate()


@pytest.fixture
def site(shared):
    shared.await_links("up", *shared.definitions["workstations"])
    yield shared
    shared.mend()
    assert set(shared.main.marks().values()) <= {1}
    for station in shared.stations.values():
        logs = (path.read_text() for path in station.home.logs.glob("*.log"))
        assert not any("crashed" in text for text in logs)


def at_broker(station, action):
    """Do something on a channel, with that workstation's own login."""

    async def run():
        connection = await AmqpConnection.open(broker_address(station.home), "test", 10)
        try:
            return await action(await connection.channel())
        finally:
            connection.close()
            await connection.closed

    return asyncio.run(run())


def publish(station, exchange, routing_key, body):
    async def action(channel):
        channel.raw.basic_publish(exchange, routing_key, body)
        await channel.call(channel.raw.basic_qos)  # fails if the broker has refused it

    at_broker(station, action)


def consumers_of(site, queue):
    async def action(channel):
        return await channel.call(channel.raw.queue_declare, queue, passive=True)

    return at_broker(site.main, action).method.consumer_count


def is_gone(site, queue):
    try:
        consumers_of(site, queue)
    except ClosedError as error:
        return "NOT_FOUND" in str(error)
    return False


def await_undeliverable(site, address):
    return eventually(lambda: address in str(site.main.events("link.undeliverable")))


def stalled(station, *role):
    """With the supervisor, which would replace it."""
    return frozen(station.pid("supervisor"), station.pid(*role))


def test_status_shows_the_tree_and_every_process(site):
    status = site.main.json("status")
    assert {it["name"]: (it["domain"], it["link"]) for it in status["workstations"]} == {
        name: (it["domain"], "up") for name, it in site.definitions["workstations"].items()
    }
    assert all(it["plan_day"] > status["day"] for it in status["workstations"])
    lines = site.main.cli("status").stdout.partition("TREE")[2].splitlines()[1:]
    assert [" ".join(line.split()[:2]) for line in lines] == [
        *("hq/", "main master", "emea/", "lon1 manager", "lon2 backup", "lon3 agent"),
        *("apac/", "tok1 manager", "dmz agent"),
    ]

    def mailmen():
        found = site.main.status.processes
        return {(it.workstation, it.name) for it in found if it.role == "mailman"}

    named = {("lon1", "fast"), ("lon2", "fast")}
    eventually(
        lambda: mailmen() == named | {(it, "main") for it in ("main", "lon1", "lon2", "tok1")}
    )


def test_route(site):
    assert site.main.json("route", "lon3", "dmz") == ["emea", "hq", "apac"]
    assert site["lon1"].json("route", "lon3", "lon2") == ["emea"]
    assert "lon3" in site.main.cli("route", "lon33", "dmz", code=2).stderr


def test_workstations_come_in_by_tls_and_check_the_certificate(site):
    address = broker_address(site["lon3"].home)
    assert urlsplit(address.url).scheme == "amqps"
    assert urlsplit(address.url).port != read_access(site.main.home).ports["amqp"]
    with pytest.raises(ClosedError, match="CERTIFICATE_VERIFY_FAILED"):
        asyncio.run(AmqpConnection.open(BrokerAddress(address.url), "test", 10))


def test_a_ticket_works_once(site):
    refused = site["stranger"].cli("up", "-d", "--join", site.folder / "lon3.ticket", code=1)
    assert "daybreak enroll lon3" in refused.stderr
    assert "is running" in site.main.cli("enroll", "lon3", code=1).stderr
    site.runs_a_job("lon3")


def test_a_workstation_reads_and_writes_only_its_own(site):
    names, lon3 = site.names, site["lon3"]
    others = [names.queue(name, "link") for name in ("lon2", MASTER)]
    for queue in (*others, names.mail("emea", "fast"), names.dead):
        with pytest.raises(ClosedError, match="ACCESS_REFUSED"):
            at_broker(lon3, lambda it, queue=queue: it.call(it.raw.basic_consume, queue, print))
    for exchange in ("", names.entry("lon2"), names.exchange(["hq"])):
        with pytest.raises(ClosedError, match="ACCESS_REFUSED"):
            publish(lon3, exchange, others[0], b"")


def test_a_workstation_cannot_speak_for_another_or_give_commands(site):
    post, run = Post(site["lon3"].home), site.order("one/lon2", hold=True)["lon2"]
    release = Call("id", "lon3", "someone", Steer(verb="release", runs=[run]), "key")
    for sender, receiver, body, complaint in (
        ("lon2", MASTER, Heartbeat(0, 0, 0), "does not bear the signature of 'lon2'"),
        (MASTER, "lon2", Heartbeat(0, 0, 0), "does not bear the signature of '@master'"),
        ("lon3", MASTER, release, "lon3 may not give commands"),
        ("lon3", "lon2", release, "lon3 may not give commands"),
    ):
        before = len(site.main.events("link.refused"))
        sealed = seal(Envelope(post.identity.site, sender, receiver, body), post.key)
        publish(site["lon3"], site.names.entry("lon3"), key(None, receiver, "calls"), sealed)
        assert complaint in site.main.await_event("link.refused", before + 1)["message"]
    assert site.state(run) == "held"
    site.main.cli("cancel", run)


def test_a_message_for_no_one_is_reported(site):
    assert all("nobody" in it["message"] for it in site.main.events("link.undeliverable"))
    publish(site["lon3"], site.names.entry("lon3"), "hq.apac.=.nobody.link", b"")
    await_undeliverable(site, "hq.apac.=.nobody.link")


def test_log_why_and_kill_reach_a_remote_run(site):
    main, runs = site.main, site.order("talk")
    with subprocess.Popen(main.command("log", runs["long"], "-f"), stdout=subprocess.PIPE) as log:
        try:
            assert log.stdout.readline() == b"one\n"
            site.let_end(runs["long"])
            assert log.stdout.readline() == b"two\n"
            for station in (main, site["lon1"]):
                station.await_state(runs["long"], "running")
            assert site["lon1"].cli("log", runs["long"]).stdout == "one\ntwo\n"
            why = main.json("why", runs["next"])
            assert runs["long"] in why["summary"] and "lon3" in why["summary"]
            main.cli("kill", runs["long"])
            assert log.wait(30) == 0
        finally:
            log.kill()
    assert main.await_state(runs["long"], "failed").reason == "killed"
    main.cli("cancel", runs["next"])


def test_a_pool_takes_its_least_busy_live_member(site):
    main = site.main

    def members():
        runs = site.order("pool").values()
        found = [main.await_state(run, "running").workstation for run in runs]
        for run in runs:
            site.let_end(run)
            main.await_state(run, "ok")
        return sorted(found)

    assert members() == ["lon2", "lon3"]
    main.cli("workstation", "drain", "lon2")
    assert members() == ["lon3", "lon3"]
    run = site.order("one/lon2")["lon2"]
    assert "daybreak workstation resume lon2" in main.cli("why", run).stdout
    assert site.state(run) == "waiting"
    main.cli("workstation", "resume", "lon2")
    main.await_state(run, "ok")


def test_a_silent_workstation_has_its_commands_queued(site):
    ended = site.runs_a_job("lon3")
    main, run = site.main, site.order("one/lon3", hold=True)["lon3"]
    site.cables["lon3"].black_hole()
    assert "queued" in main.cli("release", run, code=3).stderr
    site.await_links("down", "lon3")
    # It is still shown as held, but the queued release can be taken back.
    preview = main.client.get("preview", Preview(verb="hold", pattern=run), Previewed)
    assert [each.id for each in preview.runs] == [run]
    assert main.json("why", run)["as_of"] == site.view("lon3").last_heard is not None
    assert site.view("lon3").backlog > 0
    assert "link is down" in main.cli("log", ended, code=3).stderr
    pooled = site.order("pool").values()
    assert {main.await_state(each, "running").workstation for each in pooled} == {"lon2"}
    for each in pooled:
        site.let_end(each)
    assert site.state(run) == "held"
    site.mend()
    for each in (run, *pooled):
        main.await_state(each, "ok")
    eventually(lambda: all(site.view(name).backlog == 0 for name in JOINED))


def test_without_the_master_agents_go_on_and_a_manager_steers(site):
    main, lon1 = site.main, site["lon1"]
    runs, held = site.order("hop"), site.order("one/lon2", hold=True)["lon2"]
    lon1.await_state(runs["first"], "running")
    lon1.await_state(runs["third"], "waiting")
    lon1.await_state(held, "held")
    main.await_delivery(runs["second"], runs["guarded"], runs["third"], held)
    with stalled(main, "master"):
        site.let_end(runs["first"])
        site.await_marks(runs["third"])
        lon1.await_state(runs["third"], "ok")
        assert {it["workstation"] for it in lon1.json("runs")} == {"lon2", "lon3"}
        lon1.cli("release", held, "--reason", "the master is away")
        lon1.await_state(held, "ok")
        assert "only the master" in lon1.cli("order", "one", code=1).stderr
        lon1.cli("rerun", runs["second"], code=1)
        assert runs["guarded"] not in main.marks()
        assert not main.events("runs.steered", workstation="lon1")
    main.await_state(runs["guarded"], "ok")
    audited = main.await_event("runs.steered", workstation="lon1")
    assert (audited["run"], audited["reason"]) == (held, "the master is away")


def revise(site, *names):
    """Apply a change to the coming day of these workstations, and return its version."""
    for name in names:
        site.definitions["streams"]["daily"]["jobs"][name]["run"] += "; true"
    files = {"site.yaml": site.main.write(site.definitions).read_text()}
    return site.main.client.post("apply", Apply(files=files, yes=True), Applied).version


def mail_passes(site, mailman):
    """Whether a letter that only a mailman can pass on arrives. A link would go round it."""
    address = f"nobody{os.urandom(4).hex()}"

    async def action(channel):
        properties = pika.BasicProperties(headers={"to": f"hq.=.{address}.link"})
        channel.raw.basic_publish("", site.names.mail("emea", mailman), b"", properties)
        await channel.call(channel.raw.basic_qos)

    at_broker(site.main, action)
    return await_undeliverable(site, address)


def test_a_stalled_mailman_holds_up_no_other(site):
    with stalled(site["lon1"], "mailman", "main"):
        version = revise(site, "lon2", "lon3")

        def once_lon3_has_it():  # both from one look, since lon2 soon gets it by another way
            versions = {it.name: it.version for it in site.main.status.workstations}
            return versions["lon3"] == version and versions

        assert eventually(once_lon3_has_it)["lon2"] < version
        eventually(lambda: site.view("lon2").version == version)


def test_the_backup_takes_over_and_then_the_parent(site):
    queue = site.names.mail("emea", "fast")
    eventually(lambda: consumers_of(site, queue) == 3)
    for name, left in (("lon1", 2), ("lon2", 1)):
        site.cables[name].black_hole()
        assert mail_passes(site, "fast")
        eventually(lambda left=left: consumers_of(site, queue) == left)
    version = revise(site, "lon3")
    eventually(lambda: site.view("lon3").version == version)
    site.runs_a_job("lon3")
    site.mend()
    eventually(lambda: site.view("lon1").version == site.view("lon2").version == version)
    eventually(lambda: consumers_of(site, queue) == 3)


def test_check_and_doctor_advise(site):
    main, advice = site.main, "critical workstation lon3 gets its plan through lon1"
    checked = main.cli("check", main.write(site.definitions))
    assert advice in checked.stdout + checked.stderr
    eventually(lambda: 0 < (site.view("lon2").round_trip_ms or 0) < 300)  # so none is left over
    site.cables["lon2"].delay = 0.3
    eventually(lambda: (site.view("lon2").round_trip_ms or 0) > 500)
    found = main.json("doctor", code=1)
    assert any(advice in each for each in found["advice"])
    assert any("lon2" in each and "round trip" in each for each in found["problems"])


def test_a_second_agent_is_refused_and_alerted(site):
    assert "dmz" in site.main.await_event("workstation.duplicate")["message"]
    site.runs_a_job("dmz")
    assert "another agent is running as dmz" in site.twin.stderr.read()
    assert site.twin.wait() == 1


def test_workstations_and_domains_move(site):
    main, domains, stations = site.main, *map(site.definitions.get, ("domains", "workstations"))
    domains["apac"]["parent"] = "emea"
    stations["lon3"] = {"domain": "hq", "pools": ["etl"]}
    site.cables["tok1"].reset()  # it comes back with the old tree in mind
    site.await_links("down", "tok1")
    assert "tok1" in main.apply(site.definitions, code=3).stderr
    site.mend()
    assert main.json("route", "lon3", "dmz") == ["hq", "emea", "apac"]
    runs = site.order("hop")
    site.let_end(runs["first"])
    for run in runs.values():
        main.await_state(run, "ok")
    site["lon1"].await_state(runs["guarded"], "ok")
    eventually(lambda: is_gone(site, site.names.mail("emea", "fast")))
    eventually(lambda: not site["lon1"].pid("mailman", "fast"))


def test_a_dead_workstation_is_locked_out_until_it_joins_again(site):
    main, dmz = site.main, site["dmz"]
    site.twin.wait()  # or it would take dmz's place
    dmz.cli("down")
    run = site.order("one/dmz")["dmz"]
    main.cli("workstation", "dead", "dmz", "--yes")
    assert site.state(run) == "held"
    eventually(lambda: is_locked_out(dmz))
    site.join("dmz")
    main.cli("release", run)
    main.await_state(run, "ok")


def is_locked_out(station):
    try:
        at_broker(station, lambda channel: channel.call(channel.raw.basic_qos))
    except ClosedError as error:
        return error.denied
    return False


def test_a_removed_domain_leaves_nothing_at_the_broker(site):
    main, definitions = site.main, site.definitions
    del definitions["domains"]["apac"]
    for name in ("tok1", "dmz"):
        del definitions["workstations"][name], definitions["streams"]["one"]["jobs"][name]
    del definitions["streams"]["hop"], definitions["streams"]["talk"]
    main.apply(definitions)
    for name in ("tok1", "dmz"):
        main.await_event("workstation.left", peer=name)
        eventually(lambda name=name: is_locked_out(site[name]))
        eventually(lambda name=name: is_gone(site, site.names.queue(name, "link")))
    assert [it.name for it in main.status.domains] == ["hq", "emea"]
    site.runs_a_job("lon2")
