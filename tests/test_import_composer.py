"""Composer text. Expected days are worked out from its rules, for March 2027."""

import pytest
from import_helpers import FIXTURES, Imported

from daybreak.schema.definitions import TimeOfDay

CALENDARS = "$CALENDAR\nHOLIDAYS 03/01/2027 03/26/2027\nPAY 03/05/27 03/25/27\n"


def stream(keywords, name="S", jobs='J DOCOMMAND "true"'):
    return f"SCHEDULE W#{name}\n{keywords}\n:\n{jobs}\nEND\n"


@pytest.mark.parametrize(
    ("keywords", "days"),
    [
        ("", []),
        ("ON REQUEST", []),
        ("on mo, su except 03/08/2027", [1, 7, 14, 15, 21, 22, 28, 29]),
        ("ON MO FDIGNORE", [8, 15, 22, 29]),
        ("ON FR FDPREV", [5, 12, 19, 25]),
        ("ON 03/26/2027 FDNEXT", [29]),
        ("FREEDAYS HOLIDAYS -SA ON 03/26/2027 FDNEXT", [27]),
        ("ON PAY", [5, 25]),
        ("ON PAY +1 DAY", [6, 26]),
        ("ON PAY +1 WEEKDAYS", [8, 26]),
        ("ON PAY +1 WORKDAYS", [8, 29]),
        ("ON FR EXCEPT FREEDAYS", [5, 12, 19]),
        ("ON FR EXCEPT PAY", [12, 19, 26]),
        ('ON RUNCYCLE R "FREQ=MONTHLY;BYDAY=2TU,-1WE"', [9, 31]),
        ('ON RUNCYCLE R "FREQ=MONTHLY;INTERVAL=1;BYMONTHDAY=-2"', [30]),
        ('ON RUNCYCLE R VALIDFROM 02/22/2027 "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO"', [8, 22]),
        ('ON RUNCYCLE R VALIDTO 03/04/2027 "FREQ=DAILY;BYWORKDAY"', [2, 3]),
        ("VALIDFROM 03/10/2027 VALIDTO 03/24/2027 ON WE", [10, 17]),
        ("DRAFT ON EVERYDAY", []),
    ],
)
def test_days(tmp_path, keywords, days):
    site = Imported(tmp_path, CALENDARS, stream(keywords))
    assert (site.days("S/J"), site.gaps) == (days, [])


def test_a_whole_site(tmp_path):
    site = Imported(tmp_path, FIXTURES / "plant.txt", new_day=TimeOfDay(6 * 3600))
    assert (site.report.jobs, site.gaps) == (4, [])
    assert site.site["domains"] == {
        "HQ": {"manager": "MDM"},
        "NORTH": {"manager": "DM1", "parent": "HQ", "backup": "FTA1"},
    }
    assert site.site["workstations"]["SA1"] == {"kind": "standard", "domain": "NORTH"}
    assert site.days("STOCK/COUNT") == [2, 5, 8, 15, 19, 22, 29]
    count = site.job("STOCK/COUNT")
    assert (count["run"], count["env"]) == ('${BIN}/count.sh "all of it"', {"BIN": "/opt/plant"})
    assert (count["retries"], count["ok_codes"], count["needs"]) == (1, [0, 1], {"TAPES": 2})
    assert (count["until"], count["late"], count["confirm"]) == ("01:00", {"end": "02:00"}, True)
    assert site.job("STOCK/SUM")["wait_for_file"] == "/in/stock.csv"
    assert site.job("STOCK/SHOW")["after"] == [{"job": "SUM", "state": "ended"}]
    assert site.starts("STOCK/SHOW", "2027-03-05")[-2:] == ["03-06T00:30", "03-06T01:00"]
    # At 07:00 on Friday, the closest earlier instance is Tuesday's.
    assert site.after("MORNING/MAIL", "2027-03-05") == ["STOCK/SUM@2027-03-02"]
    assert site.after("MORNING/MAIL", "2027-03-06") == ["STOCK/SUM@2027-03-05"]


def test_run_cycles_with_their_own_times(tmp_path):
    twice = stream("ON RUNCYCLE A EVERYDAY (AT 0900) ON RUNCYCLE B EVERYDAY (AT 1500)", "TWICE")
    apart = stream("AT 0800 ON RUNCYCLE A MO ON RUNCYCLE B TH ( AT 1300 +2 DAYS )", "APART")
    often = stream("ON RUNCYCLE A MO ( AT 0900 EVERY 0030 EVERYENDTIME 1000 )", "OFTEN")
    site = Imported(tmp_path, twice + apart + often)
    assert (site.report.jobs, site.gaps) == (3, [])
    assert site.starts("TWICE/J", "2027-03-01") == ["03-01T09:00", "03-01T15:00"]
    assert site.starts("APART-A/J", "2027-03-01") == ["03-01T08:00"]
    assert site.starts("APART-B/J", "2027-03-04") == ["03-06T13:00"]
    assert site.starts("OFTEN/J", "2027-03-01") == ["03-01T09:00", "03-01T09:30", "03-01T10:00"]


@pytest.mark.parametrize(
    ("keywords", "day"),
    [
        ("AT 0800 FOLLOWS W#P.@", "03-03"),
        ("AT 0800 FOLLOWS W#P.@ PREVIOUS", "03-02"),
        ("AT 1300 FOLLOWS W#P.J PREVIOUS", "03-03"),
        ("AT 0800 MATCHING PREVIOUS FOLLOWS P", "03-02"),
        ("AT 0800 FOLLOWS W#P.@ RELATIVE FROM -2300 TO +0100", "03-02"),
    ],
)
def test_which_instance_is_followed(tmp_path, keywords, day):
    site = Imported(tmp_path, stream("ON EVERYDAY AT 1200", "P"), stream(f"ON EVERYDAY {keywords}"))
    job = "J" if "P.J" in keywords else "*"
    assert site.after("S/J", "2027-03-03") == [f"P/{job}@2027-{day}"]


@pytest.mark.parametrize(
    ("keywords", "jobs", "what"),
    [
        ("ON WORKDAYS", 'J DOCOMMAND "a"', "calendar HOLIDAYS was not exported"),
        ('ON "FREQ=DAILY;INTERVAL=2"', 'J DOCOMMAND "a"', "no VALIDFROM"),
        ("ON MO FOLLOWS X#GONE.@", 'J DOCOMMAND "a"', "not in the import"),
        ("ON MO", "J", "under $JOBS"),
        ("ON MO", 'J DOCOMMAND "^what^"', "variable what"),
        ("ON MO", 'J DOCOMMAND "a"\n NOVELTY 3', "the keyword NOVELTY"),
        ("ON MO", 'J DOCOMMAND "a" OPENS "/f" (-s %p)', "the test (-s %p)"),
        ("ON MO", 'J DOCOMMAND "a" TASKTYPE SAP', "SAP"),
    ],
)
def test_what_does_not_convert(tmp_path, keywords, jobs, what):
    assert what in Imported(tmp_path, stream(keywords, jobs=jobs)).job("S/J")["unconverted"]


def test_priority_0_never_starts_by_itself(tmp_path):
    assert Imported(tmp_path, stream("ON MO PRIORITY 0")).job("S/J")["confirm"] is True


def test_a_streams_needs_are_held_throughout(tmp_path):
    two = 'A DOCOMMAND "true"\nB DOCOMMAND "true" FOLLOWS A'
    site = Imported(tmp_path, stream("NEEDS 2 TAPE", jobs=two))
    assert (site.gaps, site.definitions.streams["S"].holds) == ([], {"TAPE": 2})
    assert "needs" not in site.job("S/A")


@pytest.mark.parametrize("keywords", ["NEEDS 1 TAPE", "ONOVERLAP ENQUEUE"])
def test_what_holds_cannot_say_converts_only_for_one_job(tmp_path, keywords):
    two = 'A DOCOMMAND "true" NEEDS 1 TAPE\nB DOCOMMAND "true" FOLLOWS A'
    site = Imported(tmp_path, stream(keywords, "ONE"), stream(keywords, "TWO", two))
    assert [job for job, _ in site.gaps] == ["TWO/A", "TWO/B"]


def test_a_jobs_needs_add_to_its_streams(tmp_path):
    site = Imported(tmp_path, stream("NEEDS 1 TAPE", jobs='J DOCOMMAND "true" NEEDS 2 TAPE'))
    assert site.job("S/J")["needs"] == {"TAPE": 3}
