"""Control-M's exports. Expected days are worked out from its rules, for March 2027."""

import json
import subprocess
from datetime import date, timedelta

import pytest
from import_helpers import FIXTURES, Imported

from daybreak.schema.definitions import TimeOfDay

YEAR = [date(2027, 1, 1) + timedelta(n) for n in range(365)]
CLOSED = (date(2027, 3, 1), date(2027, 3, 26))
MARKS = "".join("Y" if day.weekday() < 5 and day not in CLOSED else "N" for day in YEAR)
CALENDAR = f'<DEFCAL><CALENDAR NAME="W"><YEAR NAME="2027" DAYS="{MARKS}"/></CALENDAR></DEFCAL>'


def job(name="j", attributes='DAYS="ALL"', inside="", command="true"):
    return f'<JOB JOBNAME="{name}" CMDLINE="{command}" {attributes}>{inside}</JOB>'


def folder(*jobs, tag="FOLDER", attributes='FOLDER_ORDER_METHOD="SYSTEM"'):
    return f'<DEFTABLE><{tag} FOLDER_NAME="f" {attributes}>{"".join(jobs)}</{tag}></DEFTABLE>'


def adds(name, day="ODAT", sign="+"):
    return f'<OUTCOND NAME="{name}" ODATE="{day}" SIGN="{sign}"/>'


def waits(name, day="ODAT", more=""):
    return f'<INCOND NAME="{name}" ODATE="{day}" {more}/>'


@pytest.mark.parametrize(
    ("attributes", "days"),
    [
        ('DAYS="1,15,L1"', [1, 15, 31]),
        ('WEEKDAYS="0"', [7, 14, 21, 28]),
        ('DAYS="2" WEEKDAYS="1"', [1, 2, 8, 15, 22, 29]),
        ('DAYS="1,2,3,4,5,6,7" WEEKDAYS="1" DAYS_AND_OR="A"', [1]),
        ('DAYS="-8" WEEKDAYS="1"', [1, 15, 22, 29]),
        ('WEEKDAYS="D2W3"', [16]),
        ('DAYS="5" FEB="1" MAR="0"', []),
        ('DAYS="D1,L4" DAYSCAL="W"', [2, 25]),
        ('DAYS="1,2,+6" DAYSCAL="W"', [2, 6]),
        ('DAYS=">6,&lt;28" DAYSCAL="W"', [8, 25]),
        ('WEEKDAYS="5" WEEKSCAL="W"', [5, 12, 19]),
        ('DAYS="1,3" CONFCAL="W" SHIFT="Ignore Job"', [3]),
        ('DAYS="26" CONFCAL="W" SHIFT="Next Day"', [29]),
        ('DAYS="27" CONFCAL="W" SHIFT="PREVDAY"', [25]),
        ('DAYS="27" CONFCAL="W" SHIFT="NOCONFCAL"', [27]),
        ('DAYS="6" CONFCAL="W" SHIFT="NEXTDAY" SHIFTNUM="+02"', [10]),
        ('DATE="03090411"', [9]),
        ('WEEKDAYS="3" ACTIVE_FROM="20270310" ACTIVE_TILL="20270324"', [10, 17, 24]),
        ('MAR="1"', []),
    ],
)
def test_days(tmp_path, attributes, days):
    site = Imported(tmp_path, folder(job("j", attributes), job("daily")), CALENDAR)
    assert (site.days("f/j"), site.gaps) == (days, [])


def test_a_smart_folder_narrows_and_hands_down(tmp_path):
    rules = (
        '<RULE_BASED_CALENDAR NAME="MON" WEEKDAYS="1"/><RULE_BASED_CALENDAR NAME="END" DAYS="L1"/>'
    )
    inner = job("deep", "", '<RULE_BASED_CALENDARS NAME="*"/>')
    source = folder(
        rules,
        job("all", "", '<RULE_BASED_CALENDARS NAME="*"/>'),
        job("own", 'DAYS="8,9"'),
        f'<SUB_FOLDER JOBNAME="sub" TIMEFROM="0900" RUN_AS="sub">{waits("GO")}'
        f'<RULE_BASED_CALENDARS NAME="END"/>{inner}</SUB_FOLDER>',
        tag="SMART_FOLDER",
        attributes='FOLDER_ORDER_METHOD="SYSTEM" TIMEFROM="0800" RUN_AS="top"',
    )
    site = Imported(tmp_path, source)
    days = [site.days(f"f/{name}") for name in ("all", "own", "deep")]
    assert days == [[1, 8, 15, 22, 29, 31], [8], [31]]
    assert site.starts("f/deep", "2027-03-31") == ["03-31T09:00"]
    assert (site.job("f/all")["user"], site.job("f/deep")["user"]) == ("top", "sub")
    assert site.job("f/deep")["after"] == ["sub-start"]
    assert site.job("f/sub-start")["wait_for"] == ["GO"]


def test_an_exported_folder_with_no_order_method_is_manual(tmp_path):
    assert Imported(tmp_path, folder(job(), attributes='REAL_FOLDER_ID="7"')).days("f/j") == []


def test_windows_zones_and_cycles(tmp_path):
    cyclic = 'DAYS="ALL" CYCLIC="1" INTERVAL="00001H" TIMEFROM="2300" TIMETO="0100"'
    fixed = 'DAYS="ALL" CYCLIC="1" CYCLIC_TYPE="S" CYCLIC_TIMES_SEQUENCE="0815,1615"'
    abroad = 'DAYS="ALL" TIMEZONE="CET" TIMEFROM="1200"'
    source = folder(job("a", cyclic), job("b", fixed), job("c", abroad))
    site = Imported(tmp_path, source, zones={"CET": "Europe/Paris"}, new_day=TimeOfDay(6 * 3600))
    assert site.starts("f/a", "2027-03-01") == ["03-01T23:00", "03-02T00:00", "03-02T01:00"]
    assert site.starts("f/b", "2027-03-01") == ["03-01T08:15", "03-01T16:15"]
    assert site.starts("f-Paris/c", "2027-03-01") == ["03-01T11:00"]
    gaps = dict(Imported(tmp_path, source).gaps)
    assert "--new-day" in gaps["f/a"] and "--zone CET=" in gaps["f/c"]


def test_conditions(tmp_path):
    failed = '<ON STMT="*" CODE="NOTOK"><DOCOND NAME="BAD" ODATE="ODAT" SIGN="+"/></ON>'
    either = waits("A", more='OP="(" AND_OR="O"') + waits("W", more='OP=")"') + waits("X", "STAT")
    source = folder(
        job("a", inside=adds("A") + adds("TWO") + waits("A", "PREV") + failed),
        job("b", inside=waits("A") + adds("A", sign="-") + adds("TWO")),
        job("weekly", 'WEEKDAYS="1"', adds("W")),
        job("gated", inside=waits("W") + waits("TWO")),
        job("either", inside=either.replace('"W"', '"BAD"')),
    )
    site = Imported(tmp_path, source)
    assert site.gaps == []
    assert site.after("f/a", "2027-03-02") == ["f/a@2027-03-01"]
    assert site.job("f/b")["after"] == ["a"] and "clears" not in site.job("f/b")
    # As `after`, these would let it run on days when Control-M would not.
    assert site.job("f/gated")["wait_for"] == ["W", "TWO"]
    assert site.job("f/weekly")["sets"] == ["W"]
    assert site.job("f/either")["after_any"] == ["a", {"job": "a", "state": "failed"}]
    assert site.job("f/either")["wait_for"] == [{"name": "X", "day": "none"}]


@pytest.mark.parametrize(
    ("source", "what"),
    [
        (job(attributes='DAYS="ALL" APPL_TYPE="SAP"'), "its type, SAP"),
        (job(attributes='DAYSCAL="GONE"'), "calendar GONE was not exported"),
        (job(attributes='DAYS="D1P2"'), "D1P2 in DAYS"),
        (job(attributes='DAYS="ALL" NOVELTY="Y"'), "the attribute NOVELTY"),
        (job(inside="<CAPTURE/>"), "the element CAPTURE"),
        (job(inside=adds("A", "0101")), "dated 0101"),
        (job(inside='<ON CODE="OK"><DOACTION ACTION="SPCYC"/></ON>'), "SPCYC"),
        (job(inside=waits("A", more='AND_OR="O"') + waits("B") + waits("C")), "mixes AND with OR"),
        (job(command="echo %%NOBODY"), "%%NOBODY has no value"),
        (job(command="ctmcontb -ADD X ODAT"), "ctmcontb"),
        (job(command=r"C:\run.bat"), "Windows"),
        (job(inside=adds("A") + '<ON CODE="*x*"><DOCOND NAME="A" SIGN="-"/></ON>'), "overrides"),
        (job(command=""), "no command"),
    ],
)
def test_what_does_not_convert_is_reported_and_stops_the_job(tmp_path, source, what):
    site = Imported(tmp_path, folder(source))
    assert what in site.job("f/j")["unconverted"] and what in site.gaps[0][1]
    assert "# Not converted" in site.files["streams/f.yaml"]
    assert (site.report.jobs, site.report.whole) == (1, 0)


def test_rules_and_shouts(tmp_path):
    inside = (
        '<ON CODE="COMPSTAT LT 3"><DOACTION ACTION="OK"/></ON>'
        '<ON CODE="*ORA-?? (x)*"><DOACTION ACTION="NOTOK"/>'
        '<DOFORCEJOB TABLE_NAME="f" NAME="dummy" ODATE="ODAT"/></ON>'
        '<SHOUT WHEN="LATESUB" TIME="0930" DEST="EM" MESSAGE="late"/>'
    )
    dummy = job("dummy", 'TASKTYPE="Dummy"', '<SHOUT WHEN="OK" DEST="EM" MESSAGE="done"/>')
    site = Imported(tmp_path, folder(job(inside=inside), dummy))
    keys = site.job("f/j")
    assert (keys["ok_codes"], keys["late"]) == ([0, 1, 2], {"start": "09:30"})
    do = ["set_failed", {"order": "f/dummy"}]
    assert keys["rules"] == [{"when": {"output": r"ORA-.. \(x\)"}, "do": do}]
    assert site.job("f/dummy")["run"] == "true"  # or its shout would never be given


def test_a_loop_is_broken_and_reported(tmp_path):
    jobs = job("a", inside=waits("B") + adds("A")), job("b", inside=waits("A") + adds("B"))
    assert "closes a loop" in Imported(tmp_path, folder(*jobs)).gaps[0][1]


def test_names_never_collide(tmp_path):
    site = Imported(tmp_path, folder(job("a b"), job("a-b"), job("a#b")))
    names = {name: each.description for name, each in site.definitions.streams["f"].jobs.items()}
    assert names == {"a-b": "(was a b)", "a-b-2": "(was a-b)", "a-b-3": "(was a#b)"}


def test_variables_reach_the_shell_as_they_did(tmp_path):
    values = {"A": "x", "B": "%%A.%%A..%%A%%.y", "C": "'p  q'", "D": "%%SUBSTR %%B 2 3"}
    values |= {"E": "try-%%RUNCOUNT"}
    inside = "".join(f'<VARIABLE NAME="%%{k}" VALUE="{v}"/>' for k, v in values.items())
    command = "printf '[%s]' %%B '%%A.txt' %%C %%D $E %%SCHEDTAB"
    keys = Imported(tmp_path, folder(job(inside=inside, command=command))).job("f/j")
    env = keys["env"] | {"DAYBREAK_ATTEMPT": "2"}
    output = subprocess.check_output(["/bin/sh", "-c", keys["run"]], env=env, text=True)
    assert output == "[xx.xy][x.txt][p  q][x.x][try-2][f]"


def test_json(tmp_path):
    site = Imported(tmp_path, FIXTURES / "orders.json")
    assert (site.report.jobs, site.gaps) == (5, [])
    assert site.definitions.streams["orders"].description == "Takes orders. Café only."
    watch, load = site.job("orders/watch"), site.job("orders/load")
    assert (watch["wait_for_file"], watch["until"]) == ("/in/orders-{{day:%Y%m%d}}.csv", "07:30")
    assert (load["run"], load["user"]) == ("/opt/shop/load.sh ${ODATE} fast", "batch")
    assert (load["retries"], load["retry_delay"], load["late"]) == (2, "5m", {"duration": "20m"})
    assert load["rules"] == [
        {"when": {"state": "failed"}, "do": ["rerun", {"alert": "load failed"}]}
    ]
    assert site.after("orders/send", "2027-03-01") == ["orders/load@2027-03-01"]
    action = site.site["actions"][site.job("orders/send")["transfer"]["action"]]
    assert (action["from"], action["mode"]) == ("/out", "move")
    assert action["to"]["url"] == "sftp://shop@files.example.org/inbox/"
    assert site.days("orders/poll") == [6, 13, 20, 27]
    assert site.starts("orders/poll", "2027-03-06") == ["03-06T06:00", "03-06T08:00", "03-06T10:00"]
    assert site.days("orders/poll-2") == [2, 8]


def test_a_repeated_key_with_two_values_is_not_guessed(tmp_path):
    text = '{"f": {"Type": "Folder", "j": {"Type": "Job:Command", "Command": "a", "Command": "b"}}}'
    assert "Command is given twice" in Imported(tmp_path, text).gaps[0][1]


def test_a_flow_passes_through_a_sub_folder(tmp_path):
    dummy = {"Type": "Job:Dummy"}
    members = {"a": dummy, "sub": {"Type": "SubFolder", "x": dummy, "y": dummy}, "z": dummy}
    flow = {"Type": "Flow", "Sequence": ["a", "sub", "z"]}
    site = Imported(tmp_path, json.dumps({"f": {"Type": "Folder", **members, "flow": flow}}))
    assert [site.job(f"f/{name}")["after"] for name in "xyz"] == [["a"], ["a"], ["x", "y"]]


@pytest.mark.parametrize(
    "attributes",
    ['CYCLIC="1" INTERVAL="00005M" IND_CYCLIC="E"', 'CYCLIC="1" INTERVAL="00000M"', 'RETRO="1"'],
)
def test_what_would_start_at_other_times_is_unconverted(tmp_path, attributes):
    site = Imported(tmp_path, folder(job("a", f'DAYS="ALL" {attributes}'), job("b")))
    assert [name for name, _ in site.gaps] == ["f/a"]
    assert not site.definitions.streams["f"].catch_up


def test_a_folder_of_retroactive_jobs_catches_up(tmp_path):
    site = Imported(tmp_path, folder(job("a", 'DAYS="ALL" RETRO="1"')))
    assert (site.definitions.streams["f"].catch_up, site.gaps) == (True, [])
