"""Crontabs, against a cron that is written here from the manual page."""

import subprocess
from datetime import datetime, timedelta

import pytest
from import_helpers import FIXTURES, Imported

from daybreak.schema.definitions import TimeOfDay
from daybreak.schema.problems import DefinitionsError

NAMES = {"jan": 1, "mar": 3, "jul": 7, "sun": 0, "mon": 1, "fri": 5}
LINES = (
    *("0 6 1-7 * MON", "15 4 */2 * 1", "*/25 9-17/4 * jan,jul mon-fri", "0 0 31 * *"),
    *("5 23 * * 7", "0 12 13 * 5-7", "59 */7 10,20 2-mar *", "07 03 * * */3"),
)


def values(field, low, high):
    found = set()
    for term in field.lower().split(","):
        span, _, step = term.partition("/")
        ends = [low, high] if span == "*" else [int(NAMES.get(n, n)) for n in span.split("-")]
        found |= set(range(ends[0], ends[-1] + 1, int(step or 1)))
    return found


def vixie(line):
    minute, hour, day, month, weekday = line.split()
    for date in (datetime.fromisoformat("2027-01-01") + timedelta(n) for n in range(365)):
        by_day = date.day in values(day, 1, 31)
        by_week = date.isoweekday() % 7 in {n % 7 for n in values(weekday, 0, 7)}
        due = by_day and by_week if "*" in (day[0], weekday[0]) else by_day or by_week
        if due and date.month in values(month, 1, 12):
            for h in sorted(values(hour, 0, 23)):
                yield from (f"{date:%F}T{h:02}:{m:02}" for m in sorted(values(minute, 0, 59)))


@pytest.mark.parametrize("new_day", [0, 7])
def test_a_year_of_starts(tmp_path, new_day):
    text = "".join(f"{line} /bin/job{n}\n" for n, line in enumerate(LINES))
    site = Imported(tmp_path, text, new_day=TimeOfDay(new_day * 3600))
    for n, line in enumerate(LINES):
        rows = site.rows(f"source0/job{n}", "2026-12-31", "2027-12-31")
        starts = [start[:16] for row in rows for start in row.starts if start[:4] == "2027"]
        assert starts == list(vixie(line)), line


def test_settings_names_and_comments(tmp_path):
    site = Imported(tmp_path, FIXTURES / "house.cron", workstation="web1")
    assert site.job("house/backup-full") == {
        "description": "Légère sauvegarde",
        "run": "cd /srv && nice ./backup.sh full >> /var/log/backup-$(date +%F).log",
        "workstation": "web1",
        "env": {"COUNTRY": "no"},
        "cron": "30 2 * * 1-5",
    }
    assert site.job("house-Tokyo/mail")["run"][:2] == ["/bin/bash", "-c"]
    assert site.starts("house-Tokyo/mail", "2027-03-06") == ["03-06T15:00"]
    assert [job for job, _ in site.gaps] == ["house-reboot/start"]
    assert any("cron is still running" in note.what for note in site.report.notes)


def test_percent_starts_the_input(tmp_path):
    run = Imported(tmp_path, r"@daily cat%$HOME 5\%%END").job("source0/cat")["run"]
    assert subprocess.check_output(run, shell=True, text=True) == "$HOME 5%\nEND\n"


def test_the_system_form(tmp_path):
    keys = Imported(tmp_path, "@daily root /bin/a\n", system=True).job("source0/a")
    assert (keys["user"], keys["run"]) == ("root", "/bin/a")
    with pytest.raises(DefinitionsError, match="--system"):
        Imported(tmp_path, "@daily root /bin/a\n")


def test_a_crontabs_place_gives_its_form_and_user(tmp_path):
    texts = {
        "var/spool/cron/crontabs/ada": "@daily /bin/a\n",
        "var/spool/cron/crontabs/idle": "# m h dom mon dow command\n",
        "etc/crontab": "@daily root /bin/b\n",
        "etc/cron.d/db": "@daily dba /bin/c\n",
        "etc/cron.d/db.dpkg-old": "@daily dba /bin/d\n",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    site = Imported(tmp_path, *(tmp_path / name for name in texts))
    jobs = [site.job(name) for name in ("ada/a", "crontab/b", "db/c")]
    assert [(keys["user"], keys["run"]) for keys in jobs] == [
        ("ada", "/bin/a"),
        ("root", "/bin/b"),
        ("dba", "/bin/c"),
    ]
    assert [job for job, _ in site.gaps] == ["db-2/d"]
    assert sum("still running" in note.what for note in site.report.notes) == 1


@pytest.mark.parametrize(("line", "system"), [("daemon /bin/a", False), ("cd /srv && a", True)])
def test_the_wrong_form_is_refused(tmp_path, line, system):
    with pytest.raises(DefinitionsError, match="--system"):
        Imported(tmp_path, f"@daily {line}\n", system=system)


def test_a_line_pasted_from_a_web_page_is_refused_with_the_cause(tmp_path):
    with pytest.raises(DefinitionsError, match="no-break space"):
        Imported(tmp_path, "@daily /bin/a\n0\xa00 * * * /bin/b\n")


def test_a_line_that_never_fires_is_never_due(tmp_path):
    site = Imported(tmp_path, "0 0 31 2 * /bin/a\n")
    assert (site.days("source0/a"), site.gaps) == ([], [])
