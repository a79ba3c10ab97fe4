"""A domain with a broker of its own, behind cables that are cut. The tests run in order."""

import json
import shutil

import pytest
import yaml
from clusters import Cluster, at_broker, load_definitions, publish
from relay import Cable, Network, together
from sites import eventually, new_day_in

from daybreak.broker import management
from daybreak.broker.address import BrokerAddress, broker_address
from daybreak.broker.amqp import ClosedError
from daybreak.broker.shovels import shovel_names, shovels
from daybreak.broker.topology import LANES, Names
from daybreak.consumers.site_memory import read_site_memory
from daybreak.schema.errors import InvalidError
from daybreak.schema.memory import ONLY
from daybreak.schema.reading import read_definitions
from daybreak.schema.urls import Url

SITE = """
domains:
  hq: {manager: main}
  apac: {parent: hq, manager: tok1, broker: APAC_BROKER}
  osaka: {parent: apac, manager: osa1}
workstations:
  main: {domain: hq}
  tok1: {domain: apac, gateway: true}
  osa1: {domain: osaka}
streams:
  trip:
    schedule: manual
    jobs:
      out: {run: "MARK"}
      there: {workstation: tok1, run: "MARK; GATE", after: [out]}
      across: {workstation: osa1, run: "MARK; echo hello", after: [there]}
      checked: {workstation: tok1, run: "MARK", after: [across], confirm: true}
      back: {run: "MARK", after: [checked]}
  daily:
    schedule: daily
    jobs:
      far: {workstation: osa1, run: "true", confirm: true}
"""
ACTION = "{from: /a, to: /b, workstations: [main, osa1]}"


class Site(Network):
    """The master's side reaches the site's broker only through cables. The site needs none."""

    def start(self, broker):
        main, self.broker = self.main, broker
        text = SITE.replace("MARK", main.mark).replace("GATE", main.gate("'${DAYBREAK_RUN#*/}'"))
        self.definitions = yaml.safe_load(text) | {"site": new_day_in() | {"services": 1}}
        main.env = {"DAYBREAK_BROKER_CA": str(broker.ca)}
        main.up(self.definitions)
        self.names, self.own = Names(main.home.identity().site), broker_address(main.home)
        self.unknown = main.cli("enroll", "tok1", code=3).stderr
        self.urls = [self._lay_cable(url) for url in (broker.url, broker.api_url)]
        main.cli("secret", "set", "APAC_BROKER", input="\ufeff" + "\r\n".join(self.urls) + "\r\n")
        self.join("tok1", "osa1")

    def _lay_cable(self, url):
        cable = self.cables[url] = Cable()
        rerouted = json.loads(cable.reroute(json.dumps({"broker_url": url})))["broker_url"]
        return rerouted.replace("@127.0.0.1", "@localhost").replace("//@", "//")

    def ticket(self, name):
        text, path = self.main.cli("enroll", name).stdout, self.folder / f"{name}.ticket"
        path.write_text(
            text.replace(*(Url.parse(it).place for it in (self.urls[0], self.broker.url)))
        )
        return path

    def start_trip(self):
        runs = self.main.json("order", "trip")["runs"]
        runs = {run.partition("/")[2].partition("@")[0]: run for run in runs}
        self.main.await_state(runs["there"], "running")
        self.main.await_delivery(runs["across"], runs["checked"])
        self["tok1"].await_state(runs["across"], "waiting")
        return runs

    def finish_at_the_site(self, runs):
        self.main.open_gate(runs["there"].partition("/")[2])
        self["tok1"].await_state(runs["across"], "ok")
        self["tok1"].cli("confirm", runs["checked"])
        self["tok1"].await_state(runs["checked"], "ok")

    def makes_a_trip(self):
        self.finish_at_the_site(runs := self.start_trip())
        self.main.await_state(runs["back"], "ok")
        return runs

    def depth(self, address, way, lane):
        queue = self.names.bridge("apac", way, lane)
        return at_broker(address, lambda channel: channel.look_at(queue))[0]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    with Cluster(folder, size=1) as broker, Site(folder) as site:
        site.start(broker)
        yield site


@pytest.fixture
def site(shared):
    yield shared
    shared.mend()
    assert set(shared.main.marks().values()) <= {1}
    assert not shared.main.events("process.restarted")


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("manager: main", "manager: main, broker: X", "set DAYBREAK_BROKER_URL"),
        ("manager: osa1", "manager: osa1, broker: APAC_BROKER", "'apac' has this broker"),
        ("APAC_BROKER", "'amqp://host'", "broker"),
        ("streams:", f"actions: {{a: {ACTION}}}\nstreams:", "different brokers"),
    ],
)
def test_what_cannot_work_is_refused(old, new, problem):
    with pytest.raises(InvalidError, match=problem):
        read_definitions({"site.yaml": SITE.replace(old, new)})


def test_runs_and_output_cross_the_bridge(site):
    assert "daybreak secret set APAC_BROKER" in site.unknown
    runs = site.makes_a_trip()
    assert site.main.cli("log", runs["across"]).stdout == "hello\n"
    eventually(lambda: (site.view("osa1").plan_day or "") > site.main.day)
    assert not [it for it in management.queues(site.own) if ".to.tok1." in it.name]
    assert not site.main.events("link.undeliverable")
    assert sum("Shovels for apac" in each for each in site.main.json("doctor")["ok"]) == 2


def test_a_message_for_no_one_is_reported_and_does_not_circle(site):
    senders = (("main", "hq.apac.=.one.link"), ("osa1", "hq.apac.x.=.two.calls"))
    for count, (name, key) in enumerate([*senders, ("osa1", "hq.=.three.link")], 1):
        publish(broker_address(site[name].home), site.names.entry(name), b"", key)
        assert key in site.main.await_event("link.undeliverable", count)["message"]


def test_the_shovels_check_the_certificate_and_may_do_nothing_else(site, monkeypatch):
    monkeypatch.setenv("DAYBREAK_BROKER_CA", str(site.broker.ca))
    memory, home = read_site_memory(site.main.home), site.main.home
    made = shovels(home, site.names, memory.setup[ONLY].tree, "apac", memory.seal[ONLY][1])
    (url,) = made[site.names.bridge("apac", "up", "links")]["src-uri"]
    assert f"verify=verify_peer&cacertfile={site.broker.ca}" in url
    bridge = BrokerAddress(url, None, site.broker.address.ca)
    with pytest.raises(ClosedError, match="ACCESS_REFUSED"):
        at_broker(bridge, lambda it: it.call(it.raw.basic_get, site.names.queue("osa1", "link")))


def test_cut_off_the_site_goes_on_and_then_catches_up(site):
    main, runs = site.main, site.start_trip()
    together(Cable.black_hole, site.cables.values())
    site.finish_at_the_site(runs)
    site.await_links("down", "tok1", "osa1")
    main.cli(
        "publisher", "add", "shop", "--allow", "order:daily"
    )  # the rest of the site is not held
    assert main.runs(runs["across"])[runs["across"]].state == "waiting"
    together(Cable.reset, site.cables.values())  # what the Shovels had in hand is lost
    eventually(lambda: all(site.depth(site.broker.address, "up", lane) for lane in LANES))
    site.mend()
    for run in runs.values():
        main.await_state(run, "ok")
    main.await_event("runs.steered", workstation="tok1", run=runs["checked"])


def test_only_calls_expire_in_a_bridge(site):
    for address, way in ((site.own, "down"), (site.broker.address, "up")):
        queues = {it.name: it.arguments for it in management.queues(address)}
        assert queues[site.names.bridge("apac", way, "calls")]["x-message-ttl"] == 30_000
        assert "x-message-ttl" not in queues[site.names.bridge("apac", way, "links")]


def test_the_sites_broker_loses_its_data(site):
    runs, node = site.start_trip(), site.broker[0]
    node.kill()
    shutil.rmtree(node.folder / "data")
    node.start()
    site.finish_at_the_site(runs)
    site.main.await_state(runs["back"], "ok")


def test_shovels_can_be_loaded_from_the_definitions(site):
    for name in shovel_names(site.names, "apac"):
        management.delete_shovel(site.own, name)
    assert "are not running" in site.main.cli("doctor", code=1).stdout
    load_definitions(site.own, site.main.cli("broker", "definitions").stdout)
    users = site.main.json("broker", "definitions", "--domain", "osaka")["users"]
    assert [it["name"] for it in users] == [*map(site.names.user, ("bridge.apac", "osa1", "tok1"))]
    site.makes_a_trip()


def test_the_domain_gives_up_its_broker_and_its_workstations_move(site):
    main, definitions = site.main, site.definitions
    alone = {"site": definitions["site"], "domains": {"hq": {"manager": "main"}}}
    alone |= {"workstations": {"main": {}}, "streams": {}}
    assert "daybreak workstation dead osa1" in main.apply(alone, code=1).stderr

    runs, url = site.start_trip(), str(Url.parse(site.own.url)._replace(login=""))
    assert "nothing is changed" in site["osa1"].cli("broker", "move", url, code=3).stderr
    del definitions["domains"]["apac"]["broker"]
    said = main.apply(definitions, code=None).stderr
    for name in ("tok1", "osa1"):
        assert f"{name} is cut off by its change of broker" in said
        eventually(
            lambda name=name: not site[name].cli("broker", "move", url, code=None).returncode
        )
    site.broker[0].kill()
    site.finish_at_the_site(runs)
    main.await_state(runs["back"], "ok")
    eventually(lambda: not [it for it in management.queues(site.own) if ".bridge." in it.name])
