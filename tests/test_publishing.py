"""Outside systems on a real site: what they can send, and what becomes of it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

import msgpack
import pika
import pytest
import yaml
from jsonschema import Draft202012Validator
from outsiders import Wire, add_publisher, call
from pika.exceptions import AMQPError, ChannelClosedByBroker
from sites import Station, days_after, eventually, new_day_in
from traps import with_traps

from daybreak.broker import management
from daybreak.broker.address import master_address
from daybreak.broker.topology import EVENTS, Names
from daybreak.publishers import client
from daybreak.schema import requests as r
from daybreak.schema.json_schema import events_schema, messages_schema
from daybreak.schema.tree import MASTER
from daybreak.schema.views import ConditionView, Done, Ordered, RejectedView, Settled

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "publishing"
ALLOW = ("order:invoices", "order:idle*", "condition:feed-*", "transfer:upload")
IDLE = {"type": "order", "stream": "idle"}
CONDITION = {"type": "condition", "name": "feed-in"}

_MASTER_TRAPS = """
import os, pathlib, sys, time
if "daybreak.consumers.master" in sys.orig_argv:
    from daybreak.consumers.inboxes import Inboxes
    from daybreak.store import writing

    writing._REJECTED_BYTES = 4 * 2**20
    folder, send_replies = pathlib.Path(__file__).parent, Inboxes.send_replies
    while (folder / "stay-down").exists():
        time.sleep(0.02)

    def die_or_send(self):
        if self._taken and (trap := folder / "die-before-ack").exists():
            trap.unlink()
            os.kill(os.getpid(), 9)
        send_replies(self)

    Inboxes.send_replies = die_or_send
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("publishing")
    env = with_traps(folder)
    with (folder / "sitecustomize.py").open("a") as file:
        file.write(_MASTER_TRAPS)
    (folder / "out").mkdir()
    idle = {"schedule": "manual", "jobs": {"job": {"run": "true", "confirm": True}}}
    wide = {"schedule": "manual", "jobs": {f"j{n}": idle["jobs"]["job"] for n in range(25)}}
    streams = yaml.safe_load((EXAMPLES / "site.yaml").read_text())["streams"]
    streams |= {"idle": idle, "idle-wide": wide, "payroll": idle}
    streams["idle-fed"] = {"schedule": "manual", "jobs": {"job": {"wait_for": "feed-late"}}}
    actions = {"upload": {"from": f"{folder}/out", "to": f"{folder}/in"}}
    with Station(folder, env=env) as site:
        yield site.up({"site": new_day_in(), "streams": streams, "actions": actions})


@pytest.fixture(scope="module")
def shop(site):
    return add_publisher(site, "shop", *ALLOW)


@pytest.fixture(scope="module")
def depot(site):
    return add_publisher(site, "depot", *ALLOW, "events:run.failed.*")


@pytest.fixture
def wire(shop):
    with Wire(shop) as wire:
        yield wire


def rejected(site, publisher):
    found = site.client.get("rejected", r.ListRejected(), list[RejectedView])
    return {each.id: each for each in found if each.publisher == publisher}


def replay(site, *ids):
    return site.client.post("rejected", r.SettleRejected(verb="replay", ids=list(ids)), Settled)


def instance(reply):
    return int(reply["pattern"].rpartition(":")[2])


def output(site, run):
    site.await_state(run, "ok")
    return site.cli("log", run).stdout


def take_the_master_down(site):
    (site.folder / "stay-down").touch()
    os.kill(site.pid("master"), signal.SIGKILL)
    return (site.folder / "stay-down").unlink


@contextmanager
def as_the_master(site):
    connection = pika.Connection(pika.URLParameters(master_address(site.home).url))
    yield connection.channel(), Names(site.home.identity().site)
    connection.close()


def await_a_waiting_message(site, publisher=None):
    """In that publisher's queue, or else in the one for commands."""
    with as_the_master(site) as (channel, names):
        queue = names.inbox(publisher) if publisher else names.queue(MASTER, "commands")
        eventually(lambda: channel.queue_declare(queue, passive=True).method.message_count)


def answers(wire, count, start):
    """Of each of the next replies: whose it is, and which instance since `start` it names."""
    return [(instance(wire.reply()) - start, wire.properties.correlation_id) for _ in range(count)]


# What can be sent.


def test_an_order_runs_with_its_variables_as_text(site, wire):
    text = "a; touch marker $(id) {{day}} \u00e9"
    order = {"type": "order", "stream": "invoices", "vars": {"CUSTOMER": text}, "reason": "sold"}
    reply = wire.ask(order, "any.key", correlation_id="c1")
    run = f"invoices/render@{site.day}"
    pattern = f"invoices/*@{site.day}:1"
    assert reply == {"ok": True, "day": site.day, "runs": [run], "pattern": pattern}
    assert wire.properties.correlation_id == "c1"
    assert output(site, run) == f"an invoice for customer {text}\n"
    site.await_event("stream.ordered", user="publisher:shop", reason="sold")


def test_a_condition_in_msgpack_releases_a_run(site, wire):
    [run] = wire.ask({"type": "order", "stream": "idle-fed"})["runs"]
    assert site.runs(run)[run].state == "waiting"
    body = msgpack.packb({"type": "condition", "name": "feed-late"})
    reply = wire.ask(body, content_type="application/msgpack")
    assert reply == {"ok": True, "day": site.day, "condition": "feed-late"}
    site.await_state(run, "ok")


def test_a_transfer_is_made(site, wire):
    (site.folder / "out" / "a.mxf").write_text("news")
    reply = wire.ask({"type": "transfer", "action": "upload", "path": "a.mxf", "priority": 80})
    site.await_event("transfer.done", run=reply["request"])
    assert (site.folder / "in" / "a.mxf").read_text() == "news"


def test_a_repeat_acts_once_by_either_way_and_for_each_publisher(site, shop, depot, wire):
    first = wire.ask(IDLE, message_id="7")
    assert wire.ask(IDLE, message_id="7") == wire.ask(IDLE | {"message_id": "7"}) == first
    key = {"Idempotency-Key": "7"}
    assert call(site, "POST /api/messages", IDLE, shop.token, key).json == first
    other = call(site, "POST /api/messages", IDLE, depot.token, key).json
    assert instance(other) == instance(first) + 1
    assert [instance(wire.ask(IDLE)) - instance(other) for _ in range(2)] == [1, 2]


def test_messages_that_come_together_by_http_each_get_their_own_reply(site, shop):
    def send(name):
        message, key = CONDITION | {"name": name}, {"Idempotency-Key": name}
        return call(site, "POST /api/messages", message, shop.token, key)

    names = [f"{'feed' if number % 5 else 'other'}-{number % 50}" for number in range(150)]
    with ThreadPoolExecutor(30) as pool:
        for name, answer in zip(names, pool.map(send, names), strict=True):
            assert answer.status == (200 if name.startswith("feed") else 403)
            assert name in answer.json.get("error", [answer.json.get("condition")])


@pytest.mark.parametrize("kind", ["direct", "named"])
def test_other_ways_to_get_a_reply(wire, kind):
    name = "amq.rabbitmq.reply-to" if kind == "direct" else f"{wire.exchange}.replies"
    if kind == "named":
        wire.channel.queue_declare(name, durable=True)
    wire.listen(name)
    assert wire.ask(CONDITION, reply_to=name, message_id=kind)["ok"]
    assert wire.properties.correlation_id == kind


# What is refused.

BAD = {
    "empty": (b"", "truncated"),
    "prose": (b"order invoices", "send JSON"),
    "utf-16": (json.dumps(IDLE).encode("utf-16"), "send JSON in UTF-8"),
    "no type": ({"stream": "idle"}, "`type`"),
    "an internal type": ({"type": "Apply"}, "Invalid value 'Apply'"),
    "an unknown key": (IDLE | {"user": "root"}, "unknown field `user`"),
    "deep": (b'{"x":' + b"[" * 500_000, "nested too deeply"),
    "oversize": (json.dumps(IDLE).encode() + b" " * 2**20, "over 1 MiB"),
    "a forbidden stream": (IDLE | {"stream": "payroll"}, "not allowed order:payroll"),
    "a forbidden condition": (CONDITION | {"name": "go"}, "not allowed condition:go"),
    "an unknown stream": (IDLE | {"stream": "idle2"}, "there is no stream"),
    "an unknown job": (IDLE | {"job": "x"}, "has no job"),
    "an undeclared variable": (IDLE | {"vars": {"LD_PRELOAD": "x"}}, "has no var"),
    "a long name": (IDLE | {"vars": {"x" * 500_000: ""}}, "length <= 200"),
    "NUL": ({"type": "order", "stream": "invoices", "vars": {"CUSTOMER": "\0"}}, "NUL"),
    "a lone surrogate": (IDLE | {"reason": "\ud800"}, "send JSON in UTF-8"),
    "the first day": (IDLE | {"day": "0001-01-01"}, "out of range"),
    "the last day": (IDLE | {"day": "9999-12-31"}, "over 31 days ahead"),
    "no date": (CONDITION | {"day": "2027-02-30"}, "is not a date"),
    "a way out": ({"type": "transfer", "action": "upload", "path": "../x"}, "leads outside"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_message_is_kept_with_its_reason_and_blocks_nothing(site, wire, case):
    (message, reason), master = BAD[case], site.pid("master")
    reply = wire.ask(message)
    assert not reply["ok"] and reason in reply["error"] and len(reply["error"]) < 500
    assert rejected(site, "shop")[reply["rejected"]].reason == reply["error"]
    assert wire.ask(CONDITION)["ok"] and site.pid("master") == master


def test_http_keeps_an_oversize_message_too(site, shop):
    answer = call(site, "POST /api/messages", BAD["oversize"][0], shop.token)
    assert answer.status == 400
    assert "over 1 MiB" in rejected(site, "shop")[answer.json["rejected"]].reason
    site.await_event("message.rejected", publisher="shop")


def test_a_sender_gone_wrong_loses_only_its_own_oldest_rejected_messages(site, wire):
    others = wire.ask(b"")["rejected"]
    with Wire(add_publisher(site, "broken", "order:idle")) as broken:
        numbers = [broken.ask(os.urandom(2**20))["rejected"] for _ in range(18)]
    kept = list(rejected(site, "broken"))
    assert 3 <= len(kept) <= 5 and kept == numbers[-len(kept) :]
    assert others in rejected(site, "shop")


def test_odd_properties_harm_nothing(site, wire, monkeypatch):
    master, deep = site.pid("master"), {}
    for _ in range(100):
        deep = {"x": deep}
    monkeypatch.setattr(pika.data, "_MAX_FIELD_NESTING_DEPTH", 1000)  # other clients have no limit
    assert wire.ask(CONDITION, headers=deep, content_type="text/plain", message_id="deep")["ok"]
    assert wire.properties.correlation_id == "deep"
    not_text = b"\xff" * 200
    for reply_to in (b"amq.gen-" + not_text, "amq.rabbitmq.reply-to.x", "amq.gen-gone"):
        wire.publish(CONDITION, reply_to=reply_to)
        assert wire.ask(CONDITION, message_id=not_text, content_type=not_text)["ok"]
    assert site.pid("master") == master


def test_a_rejected_message_is_replayed_with_the_grants_of_now(site, wire):
    message = {"type": "condition", "name": "stock", "message_id": "stock-1"}
    number = wire.ask(message)["rejected"]
    assert "not allowed" in replay(site, number).refused[number]
    site.cli("publisher", "set", "shop", *(f"--allow={it}" for it in (*ALLOW, "condition:stock")))
    site.cli("rejected", "replay", number)
    assert number not in {each["id"] for each in site.json("rejected")}
    assert site.client.get("conditions", r.ListConditions(name="stock"), list[ConditionView])


# What is out of reach.


def test_the_broker_keeps_a_publisher_to_its_own(site, shop, depot, wire, caplog):
    names = Names(site.home.identity().site)
    commands, entry, own = (
        names.queue(MASTER, "commands"),
        names.entry("main"),
        f"{shop.exchange}.x",
    )

    def publish(exchange, key):
        return lambda it: it.basic_publish(exchange, key, b"{}")

    for attempt in (
        publish("", commands),
        publish(entry, f"=.{MASTER}.commands"),
        publish(depot.exchange, ""),
        publish(EVENTS, "run.ok"),
        lambda it: it.basic_get(commands),
        lambda it: it.queue_purge(names.inbox("shop")),
        lambda it: it.queue_delete(names.inbox("depot")),
        lambda it: it.exchange_delete(shop.exchange),
        lambda it: it.exchange_bind(entry, shop.exchange),
        lambda it: it.queue_bind(wire.queue, entry, "#"),
        lambda it: it.queue_bind(wire.queue, EVENTS, "#"),
        lambda it: it.queue_declare(f"{depot.exchange}.x", durable=True),
        lambda it: it.queue_declare(own, durable=True, arguments={"x-dead-letter-exchange": ""}),
        lambda it: it.exchange_declare(own, arguments={"alternate-exchange": entry}),
    ):
        caplog.clear()
        with suppress(ChannelClosedByBroker):  # a publish raises nothing, so pika's log tells
            attempt(wire.connection.channel())
        eventually(lambda: "ACCESS_REFUSED" in caplog.text)


def test_keys_headers_and_reply_to_lead_to_no_other_queue(site, depot, wire):
    """Another publisher's queues stand for all, since what lands in them can be seen."""
    inbox, theirs = Names(site.home.identity().site).inbox("depot"), f"{depot.exchange}.replies"
    with Wire(depot) as other:
        other.channel.queue_declare(theirs, durable=True)
        other.listen(theirs)
        for queue in (inbox, theirs):
            wire.publish(b"stray", queue, reply_to=queue, headers={"CC": [queue], "BCC": [queue]})
        assert wire.ask(CONDITION)["ok"]
        assert other.ask(CONDITION, reply_to=theirs)["ok"]
    assert not rejected(site, "depot")


def test_a_subscriber_binds_only_what_it_was_granted(depot):
    with Wire(depot) as wire:
        for key in ("run.failed.#", "run.failed.idle.*"):
            wire.channel.queue_bind(wire.queue, EVENTS, key)
        for key in ("#", "run.#", "run.*.idle.job", "#.run.failed.x", "user.changed"):
            with pytest.raises(ChannelClosedByBroker, match="ACCESS_REFUSED"):
                wire.connection.channel().queue_bind(wire.queue, EVENTS, key)


# Waiting, order and fairness.


def test_messages_wait_for_the_master_and_keep_their_order(site, shop, wire):
    start = instance(call(site, "POST /api/messages", IDLE, shop.token).json)
    bring_it_back = take_the_master_down(site)
    twice = [(number, f"down-{number}") for number in range(1, 301)] * 2
    for _, message_id in twice:
        wire.publish(IDLE, message_id=message_id, reply_to=wire.queue)
    wire.await_confirms()
    with ThreadPoolExecutor() as pool, client.Publisher(shop.url, timeout=0.5) as impatient:
        by_http = pool.submit(call, site, "POST /api/messages", CONDITION, shop.token)
        with pytest.raises(client.UnansweredError) as unanswered:
            impatient.order("idle")
        while not unanswered.value.accepted:  # a busy broker was too slow for it, too
            messages = unanswered.value.messages
            with pytest.raises(client.UnansweredError) as unanswered:
                impatient.call(*messages)
        assert unanswered.match("will be applied")
        await_a_waiting_message(site)
        (site.folder / "die-before-ack").touch()  # so that many are delivered a second time
        bring_it_back()
        assert by_http.result().json["ok"]
    assert answers(wire, len(twice), start) == twice
    with client.Publisher(shop.url) as patient:
        assert patient.call(*unanswered.value.messages).pattern.endswith(f":{start + 301}")


@pytest.mark.parametrize("ids", [True, False])
def test_a_crash_before_the_acknowledgement_orders_nothing_twice(site, wire, ids):
    start, before = instance(wire.ask(IDLE, message_id=f"before-{ids}")), rejected(site, "shop")
    for trap in ("die-before-ack", "stay-down"):
        (site.folder / trap).touch()
    message = IDLE | {"reason": f"crash {ids}"}
    wire.publish(message, message_id="crash" if ids else None, reply_to=wire.queue)
    eventually(lambda: not (site.folder / "die-before-ack").exists())
    await_a_waiting_message(site, "shop")  # or the dead master would be handed the next one too
    wire.publish(message, reply_to=wire.queue)
    wire.await_confirms()
    (site.folder / "stay-down").unlink()
    again, second = wire.reply(), wire.reply()
    assert instance(second) == start + 2
    if ids:
        assert instance(again) == start + 1 and rejected(site, "shop") == before
    else:
        assert "after a crash" in again["error"] and again["rejected"] in rejected(site, "shop")


def test_new_day_in_mid_flood_loses_nothing_and_keeps_the_order(site, wire):
    today, pause = site.day, site.folder / "pause-ordered"
    start, sent = instance(wire.ask(IDLE)), []

    def publish_some():
        for number in range(len(sent) + 1, len(sent) + 21):
            sent.append((number, str(number)))
            wire.publish(IDLE | {"day": today}, reply_to=wire.queue, correlation_id=str(number))
        wire.await_confirms(but=300)

    while len(sent) < 600:
        publish_some()
    pause.touch()
    with ThreadPoolExecutor() as pool:
        new_day = pool.submit(site.client.post, "newday", r.StartNewDay(), Done)
        while not (site.folder / "paused-ordered").exists():
            publish_some()
        wire.publish(CONDITION | {"name": "feed-new"}, reply_to=wire.queue)
        wire.await_confirms()
        pause.unlink()
        assert new_day.result().day == days_after(today)
    assert answers(wire, len(sent), start) == sent
    assert wire.reply()["day"] == days_after(today)
    site.await_event("condition.added", condition="feed-new")
    names = [each["event"] for each in site.events()]
    during = names[names.index("newday.suspended") : names.index("newday.resumed")]
    assert not {"stream.ordered", "condition.added"} & set(during)


def test_a_flood_starves_neither_another_publisher_nor_an_operator(site, depot, wire):
    bring_it_back, flood = take_the_master_down(site), 600
    wide = {"type": "order", "stream": "idle-wide"}
    for _ in range(flood):
        wire.publish(wide)
    wire.await_confirms()
    with Wire(depot) as other, ThreadPoolExecutor() as pool:
        other.publish(wide, reply_to=other.queue)
        other.await_confirms()
        pool.submit(site.client.post, "order", r.OrderStream(target="idle-wide"), Ordered)
        await_a_waiting_message(site)
        bring_it_back()
    site.await_event("stream.ordered", count=flood + 2, stream="idle-wide")
    users = [each["user"] for each in site.events("stream.ordered", stream="idle-wide")]
    assert len(set(users[: flood // 3])) == 3


def test_removing_a_publisher_keeps_what_it_had_sent(site):
    leaver = add_publisher(site, "leaver", "condition:*")
    bring_it_back = take_the_master_down(site)
    with Wire(leaver) as wire, ThreadPoolExecutor() as pool:
        for number in range(900):
            wire.publish({"type": "condition", "name": f"left-{number}"})
        wire.await_confirms()
        remove = r.SetPublisher(name="leaver", verb="remove")
        removed = pool.submit(site.client.post, "publishers", remove, Done)
        await_a_waiting_message(site)
        bring_it_back()
        removed.result()
    kept = rejected(site, "leaver")
    applied = site.client.get("conditions", r.ListConditions(name="left-*"), list[ConditionView])
    assert kept and len(kept) + len(applied) == 900
    assert call(site, "POST /api/messages", CONDITION, leaver.token).status == 401
    with pytest.raises(AMQPError):
        Wire(leaver)
    with pytest.raises(client.ForbiddenError, match="refused these credentials"):
        client.Publisher(leaver.url).condition("x")
    add_publisher(site, "leaver", "condition:*")
    assert replay(site, *kept).done == list(kept)


# Clients.


def test_the_client(site, shop):
    with client.Publisher(shop.url) as daybreak:
        assert daybreak.condition("feed-a", day=date(2027, 1, 5)).day == "2027-01-05"
        assert daybreak.transfer("upload", "a.mxf").request.startswith("transfer.upload/")
        with pytest.raises(client.RejectedError, match="not allowed order:payroll") as refusal:
            daybreak.order("payroll")
        assert refusal.value.reply.rejected in rejected(site, "shop")
        start = instance({"pattern": daybreak.order("idle").pattern})
        management.close_connections(master_address(site.home), shop.exchange)
        daybreak.send(*[client.OrderMessage(stream="idle")] * 100)
        assert daybreak.order("idle").pattern.endswith(f":{start + 101}")


def test_the_client_says_when_nothing_was_stored(site, shop):
    with as_the_master(site) as (channel, names):
        channel.queue_unbind(*(binding := (names.inbox("shop"), shop.exchange, "")))
        with (
            client.Publisher(shop.url, timeout=0.5) as daybreak,
            pytest.raises(client.UnansweredError, match="may not have been stored"),
        ):
            daybreak.send(client.OrderMessage(stream="idle"))
        channel.queue_bind(*binding)


EXAMPLE_RUNNERS = {".py": sys.executable, ".sh": "sh", ".mjs": "node"}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("with_*")))
def test_an_example_orders_once(site, shop, wire, tmp_path, name):
    example, customer = Path(shutil.copy(EXAMPLES / name, tmp_path)), str(sum(name.encode()))
    if example.suffix == ".mjs":
        shutil.copy(EXAMPLES / "package.json", tmp_path)
        install = ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund"]
        subprocess.run(install, cwd=tmp_path, check=True)
    env = os.environ | {
        "PUBLISHER_URL": shop.url,
        "PUBLISHER_EXCHANGE": shop.exchange,
        "PUBLISHER_TOKEN": shop.token,
        "GATEWAY_URL": site.home.gateway_url.read_text(),
        "no_proxy": "127.0.0.1",
    }
    before = site.runs("invoices")
    for _ in range(2):
        command = [EXAMPLE_RUNNERS[example.suffix], example, customer]
        printed = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True)
    eventually(lambda: site.runs("invoices").keys() - before.keys())
    wire.ask(CONDITION)  # which is behind both
    [run] = site.runs("invoices").keys() - before.keys()
    assert output(site, run) == f"an invoice for customer {customer}\n"
    assert run in printed.stdout or "amqp_publish" in name


def test_the_schemas_fit_real_replies_and_events(site, wire):
    schema = site.json("schema", "messages")
    assert schema == json.loads(json.dumps(messages_schema()))
    replies = Draft202012Validator({"$ref": "#/$defs/MessageReply", "$defs": schema["$defs"]})
    for message in (IDLE, CONDITION, b""):
        replies.validate(wire.ask(message))
    schema = site.json("schema", "events")
    assert schema == json.loads(json.dumps(events_schema()))
    Draft202012Validator.check_schema(schema)
    events = {(each["event"], *each): each for each in site.events()}
    assert len(events) > 5
    for event in events.values():
        Draft202012Validator(schema).validate(event)


def test_confirmed_messages_outlive_the_broker_and_the_client_waits_for_it(site, shop):
    start = instance(call(site, "POST /api/messages", IDLE, shop.token).json)
    bring_it_back = take_the_master_down(site)
    with client.Publisher(shop.url, timeout=120) as daybreak:
        daybreak.send(*[client.OrderMessage(stream="idle")] * 50)
        os.kill(site.pid("broker"), signal.SIGKILL)
        bring_it_back()
        assert daybreak.order("idle").pattern.endswith(f":{start + 51}")
