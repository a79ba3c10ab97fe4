"""A site on a cluster of its administrator's, whose nodes fail. The tests run in order."""

import asyncio
import json

import pytest
from clusters import Cluster
from relay import Network
from sites import eventually, new_day_in

from daybreak.broker import management
from daybreak.broker.address import broker_address
from daybreak.broker.amqp import AmqpConnection
from daybreak.broker.session import Consumer
from daybreak.broker.topology import Names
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


def test_the_node_that_made_the_queues_is_killed(site, cluster):
    node = busiest(cluster)
    node.kill()
    runs_a_chain(site)
    site.main.cli("publisher", "add", "shop", "--allow", "order:chain")
    node.start()


def test_a_node_freezes(site, cluster):
    node = busiest(cluster)
    node.freeze()
    try:
        runs_a_chain(site)
    finally:
        node.thaw()
    runs_a_chain(site)
