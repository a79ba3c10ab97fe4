"""A short round of chaos, and the proof that its checker and the soak's can fail."""

import chaos
import pytest
import soak
from chaos_checker import Duty, Ledger


@pytest.mark.timeout(600)
def test_a_short_round_breaks_no_promise(tmp_path):
    options = chaos.parse(["--seed=3", "--jobs=400", "--faults=8", "--gap=1", "--no-full-disk"])
    violations, figures = chaos.Chaos(tmp_path, options).run()
    assert violations == []
    assert (figures["faults"], figures["New Days"], figures["files delivered"]) == (8, 3, 16)
    assert figures["jobs that ran"] > 400


@pytest.mark.parametrize(
    ("marks", "violations"),
    [
        ("+a -a +b -b +c -c", []),
        ("+a -a +b -b +c -c +a -a", ["twice: a"]),
        ("+a -a +b -b +c", ["missing: c"]),
        ("+a +b -a -b +c -c", ["early: b, before a"]),
        ("+a -a +b +c -b -c", ["exceeded: db, by c"]),
        ("+a -a +b -b +c -c +d -d", ["never asked for: d"]),
    ],
)
def test_the_checker_sees_each_kind_of_violation(tmp_path, marks, violations):
    duties = {"a": Duty(), "b": Duty(["a"], "db"), "c": Duty([], "db")}
    (tmp_path / "marks").write_text("".join(f"{it[0]} {it[1]}\n" for it in marks.split()))
    assert Ledger(tmp_path / "marks", {"db": 1}, duties).violations() == violations


def test_the_checker_sees_a_file_that_is_not_whole(tmp_path):
    for name, text in {"marks": "", "source": "whole", "copy": "who"}.items():
        (tmp_path / name).write_text(text)
    ledger = Ledger(tmp_path / "marks", {}, copies={tmp_path / "copy": tmp_path / "source"})
    assert ledger.violations() == [f"differs from its source: {tmp_path / 'copy'}"]


def test_the_soak_sees_one_file_left_open_each_day():
    days = [dict.fromkeys(soak._ALLOWED, 100) | {"open files": 100 + day} for day in range(31)]
    assert [name for name, *_, is_flat in soak.growth(days) if not is_flat] == ["open files"]
