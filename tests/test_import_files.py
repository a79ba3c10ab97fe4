"""Files as they are saved, broken ones, the command, and an imported site at work."""

import json
import random
import re
from contextlib import suppress
from datetime import date, timedelta

import pytest
from import_helpers import FIXTURES, Imported
from sites import Station, new_day_in

from daybreak.schema.problems import DefinitionsError

NAMES = ("ledger.xml", "orders.json", "plant.txt", "house.cron")


def text_of(name):
    return (FIXTURES / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", NAMES)
def test_as_really_saved(tmp_path, name):
    text = text_of(name)
    expected = Imported(tmp_path, text).definitions
    forms = [(text.encode("utf-8-sig"), {}), (text.replace("\n", "\r\n"), {})]
    if name.endswith("xml"):
        forms += [(text.replace("utf-8", e).encode(e), {}) for e in ("utf-16", "windows-1252")]
        forms += [(re.sub(r"</?[A-Z_]+|\b[A-Z_]+=", lambda m: m[0].lower(), text), {})]
    elif name.endswith("json"):
        forms += [(text.encode(e), {}) for e in ("utf-16", "utf-16-be", "utf-32")]
        forms += [(re.sub(r'"(Type|When|Command|Job:\w+)"', lambda m: m[0].upper(), text), {})]
    else:
        forms += [(text.encode(e), {"encoding": e}) for e in ("latin-1", "utf-16")]
        with pytest.raises(DefinitionsError, match="--encoding"):
            Imported(tmp_path, text.encode("latin-1"))
    for data, options in forms:
        assert Imported(tmp_path, data, **options).definitions == expected


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ('\n<!DOCTYPE D [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><DEFTABLE X="&b;"/>', 2, "entities"),
        ('<!DOCTYPE D [<!ENTITY a SYSTEM "other.xml">]><DEFTABLE>&a;</DEFTABLE>', 1, "entities"),
        ('<!DOCTYPE D SYSTEM "d.dtd"><DEFTABLE X="&a;"/>', 1, "entities"),
        ("<DEFTABLE>\n<FOLDER>\n</DEFTABLE>", 3, "mismatched tag"),
        ("<DEFTABLE>" + "<FOLDER>" * 99, 1, "nested"),
        ("<html/>", 1, "DEFTABLE"),
        ('{"f": {\n"Type": "Folder",}}', 2, "trailing comma"),
        ("[" * 500 + "]" * 500, 1, "nested"),
        ('SCHEDULE A#B\n:\nJ DOCOMMAND "x"\n', 3, "END of A#B"),
        ("SCHEDULE A#B\nAT 2561\n:\nEND", 2, "a time"),
        ("SCHEDULE A#B\nON 31/12/2027\n:\nEND", 2, "mm/dd/yyyy"),
        ("@daily a\n61 * * * * b", 2, "minute"),
        ("Dear reader", 1, "this is not"),
    ],
)
def test_a_broken_file_gets_its_line_and_cause(tmp_path, text, line, cause):
    with pytest.raises(DefinitionsError) as caught:
        Imported(tmp_path, text)
    assert caught.value.problems[0].line == line and cause in caught.value.problems[0].message


def test_passwords_are_never_copied_out(tmp_path):
    cron = (
        "PGPASSWORD=hunter2\n# password: hunter2\n@daily mysqldump -phunter2 shop\n"
        "PGPASSWORD=hunter3\n@daily curl https://me:hunter2@example.org/\n"
    )
    site = Imported(tmp_path, cron, FIXTURES / "orders.json", FIXTURES / "plant.txt")
    assert "hunter" not in "".join([*site.files.values(), *site.report.lines()])
    assert site.job("source0/mysqldump")["secrets"] == ["PGPASSWORD", "COMMAND_PASSWORD"]
    assert site.job("source0/curl")["run"].startswith('export PGPASSWORD="$PGPASSWORD_2"\n')


@pytest.mark.parametrize("name", NAMES)
def test_damaged_files_are_refused_or_pass_check(tmp_path, name):
    rng = random.Random(name)
    quoted = name.endswith(("xml", "json"))  # keep these well-formed, to get past their parsers
    pieces = re.split(r'("[^"]*")' if quoted else r"(\s+)", text_of(name))
    places = range(1, len(pieces), 2) if quoted else range(len(pieces))
    odd = ["", "0", "-1", "99999999999", "²", "%", "%%", "{{x}}", "*", "(", ":", "#", "2400", "é/"]
    spare = [pieces[n] for n in places] + [f'"{each}"' if quoted else each for each in odd] * 4
    imported = 0
    for _ in range(80 if quoted else 160):
        damaged = list(pieces)
        for n in rng.sample(places, rng.randint(1, 3)):
            damaged[n] = rng.choice(spare)
        with suppress(DefinitionsError):
            Imported(tmp_path, "".join(damaged))
            imported += 1
    assert imported > 20


def test_an_imported_site_runs_in_order(tmp_path):
    marks = tmp_path / "log"
    xml = text_of("ledger.xml").replace("1,2,3,4,5", "ALL").replace("$MARKS", str(marks))
    (tmp_path / "ledger.xml").write_text(xml, encoding="utf-8")
    (tmp_path / "plant.txt").write_text(
        f'$JOBS\nMEND DOCOMMAND "touch {marks}.mended"\nSCHEDULE PLANT ON EVERYDAY :\n'
        f'TRY DOCOMMAND "test -e {marks}.mended" RECOVERY RERUN AFTER MEND\n'
        'NEXT DOCOMMAND "true" FOLLOWS TRY\nEND\n'
    )
    command = ["import", "ledger.xml", "plant.txt", "--out", "site", "--timezone", "UTC"]
    command += ["--new-day", new_day_in()["new_day"]]
    with Station(tmp_path) as station:
        result = json.loads(station.cli(*command, "--json").stdout)
        assert [each["job"] for each in result["unconverted"]] == ["reports/upload"]
        edited = tmp_path / "site/site.yaml"
        edited.write_text(edited.read_text() + "# mine\n")
        station.cli(*command, code=2)
        assert "# mine" in edited.read_text()
        station.cli("up", "site", "--detach", "--run-missed")
        station.await_state("reports/print", "ok")
        station.await_state("PLANT/NEXT", "ok")
        day = date.fromisoformat(station.day)
        lines = [f"fetch {day - timedelta(1):%Y%m%d} 1", f"post no {day:%Y%m%d}", "print all"]
        assert marks.read_text().splitlines() == lines
        assert "SAP" in station.cli("why", "reports/tidy").stdout
