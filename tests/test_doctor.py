"""`doctor`, before any `up`. The tests of clusters and site brokers ask it about those."""

from contextlib import closing
from datetime import timedelta

from postgres import Postgres
from sites import Station, eventually, new_day_in

from daybreak.consumers import lifecycle
from daybreak.consumers.doctor import examine
from daybreak.host import certificates
from daybreak.host.roster import end_processes
from daybreak.store.lease import Lease


def said(station, level="problem"):
    return [it.message for it in examine(station.home) if it.level == level]


def test_a_certificate_that_ends_soon_is_a_problem(tmp_path, monkeypatch):
    main = Station(tmp_path)
    lifecycle.prepare(main.home, "main")
    main.home.settings.write_text('listen = "localhost"\ntls_cert = "c.pem"\ntls_key = "c.key"')
    for days, level, words in (
        (40, "ok", "until"),
        (20, "problem", "expires"),
        (-1, "problem", "expired"),
    ):
        monkeypatch.setattr(certificates, "_LIFETIME", timedelta(days=days))
        certificate, key = certificates.issue_certificate(main.home, "localhost")
        (main.home.path / "c.pem").write_bytes(certificate)
        (main.home.path / "c.key").write_bytes(key)
        assert any("tls_cert" in it and words in it for it in said(main, level))


def test_the_database_the_lease_and_the_backup_master(tmp_path):
    with Postgres("fsync=off") as postgres, Station(tmp_path) as main:
        url = postgres.database()
        main.home.create()
        main.home.settings.write_text(f'database_url = "{url.replace("word@", "x@")}"')
        assert "DAYBREAK_DATABASE_URL" in said(main)[-1]
        main.home.settings.write_text(f'database_url = "{url}"')
        assert "fsync = on" in said(main)[-1]
        main.up(
            {
                "site": new_day_in() | {"services": 1},
                "domains": {"hq": {"manager": "main", "backup": "main2"}},
                "workstations": {"main": {}, "main2": {}},
                "streams": {},
            }
        )
        assert "the master on main holds the lease" in said(main, "ok")
        assert said(main)[-1].startswith("no master stands by on main2")
        assert "private broker stops with this machine" in said(main, "advice")[0]
        with closing(Lease(url, "main2")):
            assert "the master on main2 stands by" in said(main, "ok")
        end_processes(main.home, gently=False)
        # PostgreSQL takes a moment to see that the master's session has ended.
        eventually(lambda: "`daybreak up` on main or main2" in said(main)[-1])
