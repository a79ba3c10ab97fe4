"""A site on a cluster of its administrator's, whose nodes fail. The tests run in order."""

import asyncio
import json
import os

import pytest
from clusters import PASSWORD, Cluster, load_definitions, publish
from pika.channel import Channel
from relay import Network
from sites import Station, eventually, new_day_in

from daybreak.broker import management, session
from daybreak.broker.access import hash_password
from daybreak.broker.address import BrokerAddress, broker_address
from daybreak.broker.amqp import AmqpConnection, ClosedError
from daybreak.broker.examining import Examination
from daybreak.broker.session import Consumer, Session
from daybreak.broker.topology import Names
from daybreak.consumers.doctor import examine
from daybreak.schema.urls import Url, is_url


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def site(cluster):
    with Network(cluster.folder.parent) as site:
        main = site.main
        main.env = cluster.env
        jobs = {
            "first": {"run": main.mark},
            "second": {"run": main.mark, "workstation": "far", "after": ["first"]},
            "third": {"run": main.mark, "after": ["second"]},
        }
        main.up(
            {
                "site": new_day_in() | {"services": 1},
                "domains": {"hq": {"manager": "main"}},
                "workstations": {"main": {}, "far": {}},
                "streams": {"chain": {"schedule": "manual", "jobs": jobs}},
            }
        )
        (ticket := site.folder / "ticket").write_text(main.cli("enroll", "far").stdout)
        site["far"].up(None, "--join", ticket)
        yield site
        assert set(main.marks().values()) == {1}
        assert not main.events("process.restarted") + main.events("workstation.duplicate")


def runs_a_chain(site):
    def order():
        done = site.main.cli("order", "chain", "--json", code=None)
        assert done.returncode in (0, 3), done.stderr
        return done.returncode == 0 and json.loads(done.stdout)["runs"]

    site.await_marks(*eventually(order))
    site.await_links("up", "main", "far")


def busiest(cluster):
    """The node that leads the most queues."""
    leaders = eventually(lambda: [it.node for it in management.queues(cluster.address) if it.node])
    return max(cluster.nodes, key=lambda node: leaders.count(f"{node.name}@localhost"))


def test_a_url_may_list_hosts():
    url = Url.parse("amqps://us%40r:p%2Fw,d@one,[::1]:5671,[::2]/a%20b?cacertfile=/ca.pem")
    assert (url.user, url.password, url.vhost) == ("us@r", "p/w,d", "a b")
    assert str(url.each()[1]) == "amqps://us%40r:p%2Fw,d@[::1]:5671/a%20b?cacertfile=/ca.pem"
    assert is_url(str(url), "amqp")
    for bad in ("amqp://one,", "amqp://one, two", "amqp://one,two:x", "amqp://a,amqp://b", "a,b"):
        assert not is_url(bad, "amqp")


def test_every_queue_is_on_every_node(site, cluster):
    runs_a_chain(site)
    assert not site.main.pid("broker")
    queues = eventually(lambda: [it for it in management.queues(cluster.address) if it.members])
    assert {len(it.members) for it in queues} == {3}
    assert {it.type for it in management.queues(cluster.address) if not it.exclusive} == {"quorum"}


def test_doctor_is_content(site):
    found = site.main.json("doctor")
    major = "4." if os.environ.get("RABBITMQ4_ROOT") else ""
    assert sum(each.startswith(f"RabbitMQ {major}") for each in found["ok"]) == 3
    assert any("3 replicas" in each for each in found["ok"]) and not found["advice"]
    assert sum("lets daybreak." in each for each in site["far"].json("doctor")["ok"]) == 3


@pytest.mark.parametrize(
    ("name", "old", "new", "fix"),
    [
        ("URL", "ord@", "rod@", "check the user and the password in DAYBREAK_BROKER_URL"),
        ("URL", "/batch", "/other", "rabbitmqctl add_vhost"),
        ("URL", "localhost", "127.0.0.1", "name that host"),
        ("URL", "admin:", "weak:", "rabbitmqctl set_permissions -p 'batch jobs' 'weak'"),
        ("URL", "admin:", "weak:", "give it the tag administrator"),
        ("API_URL", "https", "http", "rabbitmq_management"),
    ],
)
def test_doctor_names_the_fix_before_the_first_start(
    cluster, tmp_path, monkeypatch, name, old, new, fix
):
    rights = {"configure": "^$", "write": "^$", "read": "^$"}
    management.put_user(cluster.address, "weak", hash_password(PASSWORD), **rights)
    for variable, value in cluster.env.items():
        is_wrong = variable == f"DAYBREAK_BROKER_{name}"
        monkeypatch.setenv(variable, value.replace(old, new) if is_wrong else value)
    found = examine(Station(tmp_path).home)
    assert any(fix in it.message for it in found if it.level == "problem"), found
    assert "ss%2Fw" not in str(found)


def test_doctor_counts_replicas(site, cluster):
    nodes = [management.Node(f"mq{number}", running=True) for number in range(3)]
    names = Names(site.main.home.identity().site)
    queues = [management.Queue(names.dead, members=["mq0", "mq2"])]
    (found,) = Examination(cluster.address, names, "")._cluster(nodes, queues)
    assert "rabbitmq-queues grow mq1 all" in found.message


def test_a_second_agent_gets_no_queue(site):
    far = site["far"].home
    consumer = Consumer(Names(far.identity().site).queue("far", "calls"), print, exclusive=True)

    async def run():
        connection = await AmqpConnection.open(broker_address(far), "test", 10)
        keeping = asyncio.create_task(consumer.keep(connection))
        while not (consumer.excluded or consumer.started.is_set()):
            await asyncio.sleep(0.02)
        keeping.cancel()
        await connection.finish()

    asyncio.run(run())
    assert consumer.excluded


def test_a_channel_that_silently_leads_nowhere_is_replaced(cluster, monkeypatch):
    monkeypatch.setattr(session, "_FIRST_RENEWAL_SECONDS", 0.05)
    publish, used = Channel.basic_publish, []

    def lose_the_first_channels(channel, *arguments):
        used.append(channel)
        if channel is not used[0]:
            publish(channel, *arguments)

    async def prepare(connection):
        channel = await connection.channel()
        await channel.call(channel.raw.queue_declare, "probe", exclusive=True)
        await channel.call(channel.raw.queue_bind, "probe", "amq.direct", "probe")

    async def run():
        arrived = []
        consumers = [Consumer("probe", arrived.append)]
        tie = Session(lambda: cluster.address, "test", "amq.direct", consumers, prepare=prepare)
        running = asyncio.create_task(tie.run())
        while not (arrived and used[0].is_closed):
            tie.publish("probe", b"")
            await asyncio.sleep(0.01)
        assert tie.connections == 1  # or every link would start over each time
        opened = (tie.connection, tie._publishing)
        running.cancel()
        await asyncio.wait([each.closed for each in opened])

    monkeypatch.setattr(Channel, "basic_publish", lose_the_first_channels)
    asyncio.run(asyncio.wait_for(run(), 30))


def test_without_the_api_an_administrator_loads_the_users(cluster, tmp_path):
    env = cluster.env | {"DAYBREAK_BROKER_API_URL": ""}
    with Station(tmp_path, env=env) as main, Station(tmp_path, "far") as far:
        job = {"run": main.mark, "workstation": "far"}
        main.up(
            {
                "site": new_day_in() | {"services": 1},
                "domains": {"hq": {"manager": "main"}},
                "workstations": {"main": {}, "far": {}},
                "streams": {"one": {"schedule": "manual", "jobs": {"job": job}}},
            }
        )
        enrolled = main.cli("enroll", "far")
        (ticket := tmp_path / "ticket").write_text(enrolled.stdout)
        added = main.cli("publisher", "add", "shop", "--allow", "order:one", "--allow", "events:*")
        refused = far.cli("up", "-d", "--join", ticket, code=1)
        assert all("daybreak broker definitions" in it.stderr for it in (enrolled, added, refused))

        load_definitions(cluster.address, main.cli("broker", "definitions").stdout)
        far.up(None, "--join", ticket)
        lines = dict(line.partition(" ")[::2] for line in added.stdout.splitlines())
        shop = BrokerAddress(lines["url"], None, cluster.address.ca)
        publish(shop, lines["exchange"], b'{"type": "order", "stream": "one"}')
        assert main.await_state("one/job", "ok").workstation == "far"

        main.cli("publisher", "remove", "shop", "--yes")
        load_definitions(cluster.address, main.cli("broker", "definitions").stdout)
        with pytest.raises(ClosedError, match="ACCESS_REFUSED"):
            publish(shop, lines["exchange"], b"")


def test_the_node_that_made_the_queues_is_killed(site, cluster):
    node = busiest(cluster)
    node.kill()
    runs_a_chain(site)
    site.main.cli("publisher", "add", "shop", "--allow", "order:chain")
    problems = str(site.main.json("doctor", code=1)["problems"])
    assert f"{node.ports['amqp']} does not answer" in problems
    assert f"node {node.name}@localhost is down" in problems
    node.start()


def test_a_node_freezes(site, cluster):
    busiest(cluster).freeze()
    runs_a_chain(site)
