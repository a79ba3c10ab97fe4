"""Lists that take several pages, and requests that are too long, on a real site."""

import http.client
from contextlib import closing

import pytest
from outsiders import call, connect
from sites import Station, new_day_in

from daybreak.gateway.protocol import LARGEST_HEAD
from daybreak.schema.requests import MOST_IN_A_PAGE, OrderStream
from daybreak.schema.views import Ordered

JOBS = MOST_IN_A_PAGE + 50


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    stream = {"schedule": "manual", "jobs": {f"j{n}": {} for n in range(JOBS)}}
    with Station(tmp_path_factory.mktemp("long")) as site:
        yield site.up({"site": new_day_in() | {"services": 1}, "streams": {"big": stream}})


@pytest.fixture(scope="module")
def ids(site):
    return site.client.post("order", OrderStream(target="big", hold=True), Ordered).runs


def listed(done):
    return [line.split()[0] for line in done.stdout.splitlines()]


def test_the_table_says_what_it_leaves_out(site, ids):
    done = site.cli("runs")
    assert listed(done) == ["RUN", *ids[:1000]]
    assert done.stderr.startswith("and 9,050 more runs; list them with --all")
    done = site.cli("runs", "--limit", JOBS - 1)
    assert listed(done) == ["RUN", *ids[:-1]]
    assert done.stderr.startswith("and 1 more run;")


def test_every_way_to_all_gives_all(site, ids):
    done = site.cli("runs", "--all")
    assert (listed(done), done.stderr) == (["RUN", *ids], "")
    assert [run["id"] for run in site.json("runs")] == ids
    assert list(site.runs()) == ids
    assert site.json("runs", "none") == []


def test_completion_offers_the_first_names(site):
    token = site.home.token.read_text().strip()
    names = call(site, "GET /api/names", {"prefix": "big/"}, token).json
    assert names == [f"big/j{n}" for n in range(2000)]


def test_headers_are_bounded_for_each_request(site):
    with closing(connect(site)) as connection:
        for _ in range(3):
            connection.request("GET", "/healthz", headers={"Padding": "x" * (LARGEST_HEAD // 2)})
            assert connection.getresponse().read() == b'{"ok":true}'
        connection.send(b"GET /healthz HTTP/1.1\r\nPadding: ".ljust(LARGEST_HEAD + 1, b"x"))
        (response := http.client.HTTPResponse(connection.sock)).begin()
        assert (response.status, b"headers are over" in response.read()) == (400, True)


@pytest.mark.parametrize("padding", [0, 10_000])
def test_an_offer_of_http2_does_not_cost_a_request_its_body(site, padding):
    """Java's client and `curl --http2` make one by themselves."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    token = site.home.token.read_text().strip()
    body = b'{"after": "2020-01-01"}'.ljust(padding)  # without it, today would end
    day = site.json("status")["day"]
    assert call(site, "POST /api/newday", body, token, offer).json["day"] == day
    assert call(site, "GET /healthz", headers=offer).json == {"ok": True}
