"""Every route and every kind of message against every role, on a real site.

Each answer is also checked against the OpenAPI description.
"""

import asyncio
import re
import ssl
import time
from http.client import HTTPSConnection
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple, get_args
from urllib.parse import urlsplit

import pytest
import yaml
from jsonschema import Draft202012Validator
from outsiders import Wire, add_publisher, call
from ports import free_port
from sites import Station, days_after, new_day_in
from starlette.exceptions import HTTPException
from starlette.requests import Request

from daybreak.cli.client import _connection
from daybreak.gateway import auth
from daybreak.gateway.app import application
from daybreak.host.status import read_status
from daybreak.publishers import client
from daybreak.schema import requests as r
from daybreak.schema.errors import InvalidError
from daybreak.schema.outside import AnyMessage
from daybreak.schema.views import Done, EventPage, NewToken, Ordered

PASSWORD = "correct horse"
USERS = {
    "viewer-own": ["viewer:own*", "viewer:transfer.own"],
    "viewer": ["viewer"],
    "operator-own": ["operator:own*", "operator:transfer.own"],
    "operator": ["operator"],
    "admin-own": ["admin:own*", "admin:transfer.own"],
    "admin": ["admin"],
}
STRANGERS = ("nobody", "wrong-token")
ROLES = (*STRANGERS, "publisher:shop", *USERS, "owner")

ADMINS = {"admin", "owner"}
OPERATORS = {"operator", *ADMINS}
VIEWERS = {"viewer", *OPERATORS}
OWN_ADMINS = {"admin-own", *ADMINS}
OWN_OPERATORS = {"operator-own", *OWN_ADMINS, *OPERATORS}
ALL_USERS = {*USERS, "owner"}
OWN_SENDERS = {"publisher:shop", *OWN_OPERATORS}
ANYONE = set(ROLES)

_numbers = count()


def definitions(site, **changed):
    def stream(name):
        jobs = {"job": {"run": f"echo {name}-output; exit 3", "overlap": True}}
        return {"schedule": "manual", "description": changed.get(name, "as it was"), "jobs": jobs}

    def action(name):
        return {"from": f"{site.folder}/from-{name}", "to": f"{site.folder}/to-{name}"}

    return {
        "site": site.times | changed.get("settings", {}),
        "domains": {"root": {"manager": "main"}},
        "workstations": {"main": {}, "spare": {}},
        "streams": {name: stream(name) for name in ("own", "other")},
        "actions": {name: action(name) | {"countdown": "1h"} for name in ("own", "other")},
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    port = free_port()
    env = {"DAYBREAK_GATEWAY_LISTEN": "127.0.0.1", "DAYBREAK_GATEWAY_PORT": str(port)}
    env["DAYBREAK_LISTEN"] = "127.0.0.1"
    with Station(tmp_path_factory.mktemp("access"), env=env) as site:
        site.times, site.tls_port = new_day_in(), port
        site.up(definitions(site))
        site.shop = add_publisher(site, "shop", "order:own*", "condition:own*", "transfer:own")
        site.tokens = {name: add_user(site, name, it, PASSWORD).token for name, it in USERS.items()}
        site.sessions = {name: cookie(log_in(site, name)) for name in USERS}
        link = urlsplit(read_status(site.home, login=True).console_url)
        site.sessions["owner"] = cookie(call(site, f"GET {link.path}?{link.query}"))
        site.tokens |= {"nobody": None, "wrong-token": "dbk_x", "publisher:shop": site.shop.token}
        site.tokens["owner"] = site.home.token.read_text().strip()
        site.openapi = call(site, "GET /api/openapi.json").json
        for name in ("own", "other"):
            alert(site, name)
            site.client.post("transfers", r.RequestTransfer(action=name, paths=["x"]), list[str])
        yield site


def add_user(site, name, roles=("viewer",), password=None):
    request = r.SetUser(name=name, verb="add", roles=list(roles), password=password)
    site.client.post("users", request, Done)
    return site.client.post("tokens", r.MakeToken(user=name), NewToken)


def order(site, stream, **options):
    return site.client.post("order", r.OrderStream(target=stream, **options), Ordered).runs[0]


def alert(site, stream):
    return site.await_event("run.failed", run=order(site, stream))["seq"]


def fresh(prefix):
    return f"{prefix}-{next(_numbers)}"


# Each of these makes a request anew, so that it can succeed for one role after another.


def applying(today=False, **changed):
    def make(site):
        files = {"site.yaml": yaml.safe_dump(definitions(site, **changed))}
        return {"files": files, "today": today, "dry_run": bool(changed)}

    return make


def releasing(*streams):
    return lambda site: {"verb": "release", "runs": [order(site, it, hold=True) for it in streams]}


def dropping(site):
    number = call(site, "POST /api/messages", b"", site.shop.token).json["rejected"]
    return {"verb": "drop", "ids": [number]}


class Case(NamedTuple):
    allowed: set[str]
    given: object = None
    status: int = 200  # for those who are allowed
    refusal: int = 403  # for the other users
    headers: dict[str, str] | None = None


def of_a_run(key, refusal=403, **rest):
    own, other = ({key: f"{stream}/job", **rest} for stream in ("own", "other"))
    return [Case(ALL_USERS, own), Case(VIEWERS, other, refusal=refusal)]


MESSAGES = [
    Case(OWN_SENDERS, {"type": "order", "stream": "own", "hold": True}),
    Case(OPERATORS, {"type": "order", "stream": "other", "hold": True}),
    Case({"publisher:shop", *OPERATORS}, {"type": "condition", "name": "own"}),
    Case(OPERATORS, {"type": "condition", "name": "other"}),
    Case(OWN_SENDERS, {"type": "transfer", "action": "own", "path": "x"}),
    Case(OPERATORS, {"type": "transfer", "action": "other", "path": "x"}),
]

PAGES_FOR_ALL = (
    "",
    "graph",
    "timeline",
    "transfers",
    "alerts",
    "network",
    "resources",
    "forecast",
    "order",
    "audit",
)

TABLE = {
    "GET /healthz": [Case(ANYONE)],
    "GET /metrics": [Case(ANYONE), Case(VIEWERS, headers={"Host": "elsewhere.example"})],
    "GET /login": [Case(ALL_USERS, {"code": "wrong"}, 303)],  # only a session gets past it
    "GET /static/{name}": [Case(ANYONE)],
    "GET /live": [Case(ALL_USERS)],
    "GET /command": of_a_run("search", 200, verb="rerun"),
    "GET /output": of_a_run("run"),
    **{f"GET /{page}": [Case(ALL_USERS, {"run": "other/job"})] for page in PAGES_FOR_ALL},
    "GET /rejected": [Case(VIEWERS)],
    "GET /versions": [Case(VIEWERS)],
    "GET /api/openapi.json": [Case(ANYONE)],
    "GET /api/status": [Case(ALL_USERS)],
    "GET /api/runs": [Case(ALL_USERS)],
    "GET /api/runs/page": [Case(ALL_USERS)],
    "GET /api/progress": of_a_run("pattern", 409),  # as if there were no such run
    "GET /api/why": of_a_run("run"),
    "GET /api/output": of_a_run("run"),
    "GET /api/preview": of_a_run("pattern", 200, verb="rerun"),  # likewise
    "GET /api/transfers": [Case(ALL_USERS)],
    "GET /api/conditions": [Case(ALL_USERS)],
    "GET /api/alerts": [Case(ALL_USERS)],
    "GET /api/events": [Case(ALL_USERS, {"limit": 20})],
    "GET /api/route": [Case(ALL_USERS, {"source": "main", "target": "spare"})],
    "GET /api/headline": [Case(ALL_USERS)],
    "GET /api/names": [Case(ALL_USERS)],
    "GET /api/board": [Case(ALL_USERS)],
    "GET /api/run": of_a_run("run"),
    "GET /api/effect": of_a_run("search", 200, verb="rerun"),
    "GET /api/graph": [Case(ALL_USERS)],
    "GET /api/timeline": [Case(ALL_USERS)],
    "GET /api/queues": [Case(ALL_USERS)],
    "GET /api/resources": [Case(ALL_USERS)],
    "GET /api/forecast": [Case(ALL_USERS)],
    "GET /api/streams": [Case(ALL_USERS)],
    "GET /api/workstations": [Case(ALL_USERS)],
    "GET /api/differences": [Case(VIEWERS, {"version": 1})],
    "GET /api/versions": [Case(VIEWERS)],
    "GET /api/rejected": [Case(VIEWERS)],
    "GET /api/statistics": [Case(VIEWERS)],
    "GET /api/counts": [Case(VIEWERS)],
    "GET /api/advice": [Case(VIEWERS)],
    "GET /api/users": [Case(ADMINS)],
    "GET /api/publishers": [Case(ADMINS)],
    "POST /api/login": [Case(ANYONE, {"name": "typist", "password": PASSWORD})],
    "POST /api/logout": [Case(ALL_USERS)],
    # Anyone but the owner gets as far as the length of the new one.
    "POST /api/password": [Case(set(USERS), {"password": PASSWORD, "new_password": ""}, 400, 409)],
    "POST /api/messages": MESSAGES,
    "POST /api/apply": [
        Case(OWN_ADMINS, applying()),
        Case(OWN_ADMINS, applying(own="changed")),
        Case(ADMINS, applying(other="changed")),
        Case(ADMINS, applying(settings={"history_days": 5})),
        Case(ADMINS, applying(today=True)),
    ],
    "POST /api/order": [
        Case(OWN_OPERATORS, {"target": "own/job", "hold": True}),
        Case(OPERATORS, {"target": "other", "hold": True}),
    ],
    "POST /api/transfers": [
        Case(OWN_OPERATORS, {"action": "own", "paths": ["x"]}),
        Case(OPERATORS, {"action": "other", "paths": ["x"]}),
    ],
    "POST /api/steer": [
        Case(OWN_OPERATORS, releasing("own")),
        Case(OPERATORS, releasing("own", "other")),
    ],
    "POST /api/alerts": [
        Case(OWN_OPERATORS, lambda site: {"alerts": [alert(site, "own")]}),
        Case(OPERATORS, lambda site: {"alerts": [alert(site, "other")]}),
        Case(OPERATORS, {}),
        Case(OPERATORS, {"all": True}),
    ],
    "POST /api/conditions": [Case(OPERATORS, lambda _: {"name": fresh("own")})],
    "POST /api/newday": [Case(OPERATORS, lambda site: {"after": days_after(site.day, -1)})],
    "POST /api/clock": [Case(OPERATORS)],
    "POST /api/rejected": [Case(OPERATORS, dropping)],
    "POST /api/workstations": [
        Case(OPERATORS, {"name": "main", "verb": "drain"}),
        Case(OPERATORS, {"name": "main", "verb": "resume"}),
        Case(ADMINS, {"name": "spare", "verb": "dead"}),
    ],
    "POST /api/enroll": [Case(ADMINS, {"name": "spare"})],
    "POST /api/switchover": [Case(ADMINS, status=409)],  # there is no backup
    "POST /api/users": [
        Case(ADMINS, lambda _: {"name": fresh("user"), "verb": "add", "roles": ["admin"]})
    ],
    "POST /api/tokens": [Case(ADMINS, {"user": "viewer"})],
    "POST /api/revoke": [Case(ADMINS, lambda site: {"id": add_user(site, fresh("user")).id})],
    "POST /api/publishers": [
        Case(ADMINS, lambda _: {"name": fresh("shop"), "verb": "add", "allow": ["order:*"]}),
        Case(ADMINS, {"name": "spare-shop", "verb": "set", "allow": ["order:*"]}),
    ],
}


@pytest.fixture(scope="module", autouse=True)
def _accounts(site):
    add_user(site, "typist", ["operator"], PASSWORD)
    add_publisher(site, "spare-shop", "order:x")


def test_every_route_has_a_row(site):
    served = {
        f"{method} {route.path}"
        for route in application(site.home, None).routes
        for method in getattr(route, "methods", None) or {"GET"}
        if method != "HEAD"
    }
    assert served == TABLE.keys()
    described = {
        f"{method.upper()} {path}" for path, its in site.openapi["paths"].items() for method in its
    }
    assert described == {it for it in served if " /api/" in it} - {"GET /api/openapi.json"}


def test_every_kind_of_message_has_a_row():
    kinds = {kind.__struct_config__.tag for kind in get_args(AnyMessage.__value__)}
    assert kinds == {case.given["type"] for case in MESSAGES}


def check_against_openapi(site, route, given, answer):
    method, path = route.split()
    if not (operation := site.openapi["paths"].get(path, {}).get(method.lower())):
        return

    def validate(value, schema):
        Draft202012Validator(schema | {"components": site.openapi["components"]}).validate(value)

    described = operation["responses"].get(str(answer.status), operation["responses"]["default"])
    validate(answer.json, described["content"][answer.headers["content-type"]]["schema"])
    if method == "POST":
        validate(given or {}, operation["requestBody"]["content"]["application/json"]["schema"])
    else:
        parameters = {each["name"]: each["schema"] for each in operation["parameters"]}
        for name, value in (given or {}).items():
            validate(value, parameters[name])


def audited_since(site, after=None):
    request = r.ListEvents(audit=True, after=after, limit=1000 if after else 1)
    return site.client.get("events", request, EventPage)


def call_as(site, role, route, given, case):
    """Programs send a token, and browsers a session."""
    token, headers = site.tokens[role], dict(case.headers or {})
    if " /api/" not in route and role in site.sessions:
        token, headers["Cookie"] = None, site.sessions[role]
    answer = call(site, route.format(name="logo.svg"), given, token, headers)
    if role not in VIEWERS:
        assert not re.search(rb"other(/|%2F)\w+(@|%40)|other-output", answer.body), (role, given)
    check_against_openapi(site, route, given, answer)
    return answer


@pytest.mark.parametrize("route", TABLE)
def test_each_role(site, route):
    for case in TABLE[route]:
        make = case.given if callable(case.given) else lambda _, given=case.given: given
        given, before = make(site), audited_since(site).next
        for role in [role for role in ROLES if role not in case.allowed]:
            answer = call_as(site, role, route, given, case)
            is_known = role in ALL_USERS or (role not in STRANGERS and case in MESSAGES)
            assert answer.status == (case.refusal if is_known else 401), (role, given, answer.body)
        changes = audited_since(site, before).events  # a login is noted a little later
        actors = {each["user"] for each in changes if each["event"] != "user.logged_in"}
        assert not actors & ANYONE, "a refused call changed something"
        for role in sorted(case.allowed):
            answer = call_as(site, role, route, given := make(site), case)
            assert answer.status == case.status, (role, given, answer.body)


def test_each_message_through_the_broker(site):
    with Wire(site.shop) as wire:
        for case in MESSAGES:
            reply = wire.ask(case.given)
            assert reply["ok"] == ("publisher:shop" in case.allowed), reply
            assert reply["ok"] or "is not allowed" in reply["error"]


def test_lists_show_only_the_streams_of_a_role(site):
    other = site.client.post("transfers", r.RequestTransfer(action="other", paths=["y"]), list[str])
    for route, query in [
        ("runs", None),
        ("runs", {"pattern": "transfer.*"}),
        ("transfers", None),
        ("transfers", {"first": other[0]}),
        ("alerts", {"all": "true"}),
        ("events", {"after": 0, "limit": 100_000}),
    ]:
        narrow, wide = (
            call(site, f"GET /api/{route}", query, site.tokens[role]).body
            for role in ("admin-own", "viewer")
        )
        assert b"other/" in wide and b"other/" not in narrow, (route, query)
        assert b"own/" in narrow or "first" in query


def test_other_streams_alerts_do_not_crowd_out_ones_own(site):
    own, _ = alert(site, "own"), alert(site, "other")
    found = call(site, "GET /api/alerts", {"limit": 1}, site.tokens["viewer-own"]).json
    assert [each["id"] for each in found] == [own]


def test_the_audit_trail_finds_each_run_of_a_command(site):
    runs = [order(site, stream, hold=True) for stream in ("own", "own", "other")]
    given = {"verb": "priority", "priority": 7, "runs": runs}
    assert call(site, "POST /api/steer", given, site.tokens["operator"]).status == 200
    query = {"audit": "true", "run": runs[1], "limit": 2}
    found = call(site, "GET /api/events", query, site.tokens["viewer-own"]).json["events"]
    assert [each["event"] for each in found] == ["stream.ordered", "runs.steered"]
    assert set(found[1]["ids"].split()) == set(runs[:2])


# Tokens, passwords and sessions.


def status_with(site, token=None, **headers):
    return call(site, "GET /api/runs", {"pattern": "none"}, token, headers).status


def log_in(site, name, password=PASSWORD, address="127.0.0.1"):
    """A proxy on this machine is believed about the caller's address."""
    given = {"name": name, "password": password}
    return call(site, "POST /api/login", given, headers={"X-Forwarded-For": address})


def cookie(answer):
    return answer.headers["set-cookie"].partition(";")[0]


def test_a_token_ends_when_revoked_and_with_its_user(site):
    site.cli("user", "add", "night", "--role", "operator:own*", "--password", input=PASSWORD)
    first, second = (site.json("user", "token", "night") for _ in range(2))
    session = cookie(log_in(site, "night"))
    site.cli("user", "revoke", first["id"])
    assert [status_with(site, it["token"]) for it in (first, second)] == [401, 200]
    site.cli("user", "remove", "night", "--reason", "left")
    assert status_with(site, second["token"]) == status_with(site, Cookie=session) == 401
    site.await_event("user.changed", reason="left")
    add_user(site, "night", password=PASSWORD)
    assert status_with(site, second["token"]) == status_with(site, Cookie=session) == 401


def test_a_token_ends_after_its_days(site, monkeypatch):
    """With the gateway's own code on the site's store, since only there can the clock move."""
    token = site.client.post("tokens", r.MakeToken(user="viewer", days=2), NewToken).token
    http = Request({"type": "http", "headers": [(b"authorization", f"Bearer {token}".encode())]})

    def identify(days):
        monkeypatch.setattr(auth, "time", SimpleNamespace(time=lambda: time.time() + days * 86_400))
        return asyncio.run(auth.Authenticator(site.home).identify(http)).name

    assert identify(1.9) == "viewer"
    with pytest.raises(HTTPException, match="401"):
        identify(2.1)


def test_a_token_never_leaves_the_machine_unencrypted():
    with pytest.raises(InvalidError, match="https://"):
        _connection("http://master.example.org:8443", 1)  # which does not yet connect


def test_users_change_their_own_password(site):
    add_user(site, "fickle", ["viewer:own"], PASSWORD)
    here, elsewhere = (cookie(log_in(site, "fickle")) for _ in range(2))

    def change(current):
        given = {"password": current, "new_password": "battery staple"}
        headers = {"Cookie": here, "X-Daybreak": "1", "X-Forwarded-For": "192.0.2.77"}
        return call(site, "POST /api/password", given, headers=headers)

    assert change("a guess").status == 403
    renewed = cookie(change(PASSWORD))
    assert [status_with(site, Cookie=it) for it in (renewed, here, elsewhere)] == [200, 401, 401]
    assert log_in(site, "fickle", "battery staple").status == 200
    assert call(site, "GET /api/versions", headers={"Cookie": renewed}).status == 403
    site.await_event("user.changed", user="fickle")


def test_a_session(site):
    add_user(site, "day", ["operator"], PASSWORD)
    answer, other = log_in(site, "day"), cookie(log_in(site, "day"))
    assert {"httponly", "samesite=lax"} <= set(answer.headers["set-cookie"].lower().split("; "))
    session = {"Cookie": cookie(answer)}
    forged = cookie(answer).replace(b"day".hex(), "", 1)  # the owner's has no name
    assert (status_with(site, **session), status_with(site, Cookie=forged)) == (200, 401)

    assert call(site, "POST /api/clock", headers=session).status == 403  # as from another site
    session["X-Daybreak"] = "1"
    assert call(site, "POST /api/clock", headers=session).status == 200
    site.client.post("users", r.SetUser(name="day", verb="set", roles=["viewer"]), Done)
    assert call(site, "POST /api/clock", headers=session).status == 403

    assert call(site, "POST /api/logout", headers=session).status == 200
    assert (status_with(site, **session), status_with(site, Cookie=other)) == (401, 200)
    site.client.post("users", r.SetUser(name="day", verb="set", password="another one"), Done)
    assert status_with(site, Cookie=other) == 401


def test_only_the_owner_gets_a_login_link(site):
    links = {
        role: "code=" in call(site, "GET /api/status", token=site.tokens[role]).json["console_url"]
        for role in ALL_USERS
    }
    assert {role for role in links if links[role]} == {"owner"}


def test_guessing_is_slowed_by_name_and_by_address(site):
    add_user(site, "guessed", password=PASSWORD)
    by_name = [log_in(site, "guessed", "wrong", f"127.0.1.{n}") for n in range(12)]
    by_address = [log_in(site, f"unknown-{n}", "wrong", "127.0.2.1") for n in range(12)]
    for answers in (by_name, by_address):
        assert [it.status for it in answers[:3]] == [401] * 3
        assert any(it.status == 429 and int(it.headers["retry-after"]) for it in answers)
    assert by_name[0].body == by_address[0].body  # so it does not tell who exists
    assert log_in(site, "typist").status == 200


def test_no_password_or_token_is_kept(site):
    short = {"name": "short", "verb": "add", "roles": ["viewer"], "password": "1234567"}
    assert call(site, "POST /api/users", short, site.tokens["owner"]).status == 400
    broker_password = site.shop.url.split(":")[2].partition("@")[0]
    secrets = [PASSWORD, broker_password, site.shop.token, site.tokens["admin"]]
    store = site.home.master_store
    files = [*store.parent.glob(f"{store.name}*"), *site.home.logs.rglob("*.*")]
    kept = b"".join(file.read_bytes() for file in files)
    assert b"$argon2id$" in kept
    assert not [secret for secret in secrets if secret.encode() in kept]


def test_a_key_makes_one_change_for_each_user_and_route(site):
    key, given = {"Idempotency-Key": "k"}, {"target": "own", "hold": True}
    first, again, others = (
        call(site, "POST /api/order", given, site.tokens[role], key).json
        for role in ("operator", "operator", "admin")
    )
    assert first == again != others
    call(site, "POST /api/conditions", {"name": "keyed"}, site.tokens["operator"], key)
    site.await_event("condition.added", condition="keyed")


@pytest.mark.parametrize(
    ("route", "given", "status"),
    [
        ("POST /api/order", b"{", 400),
        ("POST /api/order", b'{"x":' + b"[" * 100_000, 400),
        ("POST /api/order", {"target": "own", "user": "admin"}, 400),
        ("POST /api/order", {"type": "Apply", "target": "own"}, 400),
        ("POST /api/login", b" " * 5000, 413),
        ("GET /api/runs", {"day": "today"}, 400),
        ("GET /api/order", None, 405),
        ("GET /api/nothing", None, 404),
    ],
    ids=range(8),
)
def test_a_bad_request_gets_its_reason(site, route, given, status):
    answer = call(site, route, given, site.tokens["admin"])
    assert (answer.status, answer.json["ok"]) == (status, False) and answer.json["error"]


def test_a_remote_command_over_tls(site, tmp_path):
    url = f"https://127.0.0.1:{site.tls_port}"
    env = {"DAYBREAK_URL": url, "DAYBREAK_TOKEN": site.tokens["viewer-own"]}
    assert "DAYBREAK_CA" in Station(tmp_path, env=env).cli("runs", code=3).stderr
    stopped = f"https://127.0.0.1:{free_port()}"
    env |= {"DAYBREAK_URL": f"{stopped},{url}", "DAYBREAK_CA": str(site.home.authority)}
    remote = Station(tmp_path, env=env)
    assert {run["stream"] for run in remote.json("runs")} == {"own"}
    assert "needs the role operator" in remote.cli("order", "own", code=1).stderr

    trusting = ssl.create_default_context(cafile=site.home.authority)
    connection = HTTPSConnection("127.0.0.1", site.tls_port, context=trusting)
    given = {"name": "typist", "password": PASSWORD}
    answer = call(site, "POST /api/login", given, connection=connection)
    assert "secure" in answer.headers["set-cookie"].lower().split("; ")


def test_a_publisher_over_tls(site):
    printed = site.cli("publisher", "add", "far", "--allow", "condition:far").stdout
    url, ca = printed.split()[1], printed[printed.index("-----BEGIN") :]
    assert url.startswith("amqps://")
    with client.Publisher(url, ca=ca) as daybreak:
        assert daybreak.condition("far").ok
    with pytest.raises(client.ForbiddenError, match="certificate is not trusted"):
        client.Publisher(url).condition("far")
