"""Reading, searching and purging output, and the secrets that it hides."""

import random
from pathlib import Path

import pytest

from daybreak.host import output
from daybreak.host.attempts import attempt_path
from daybreak.host.home import Home
from daybreak.host.secrets import list_secrets, read_secret, remove_secret, set_secret
from daybreak.schema.errors import InvalidError, RefusedError

RUN = "s/j@2027-01-05"


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.create()
    (home.output / "2027-01-05").mkdir()
    return home


def write(home, data, secrets=()):
    path = attempt_path(home.output, RUN, 1)
    if secrets:
        output.keep_masks(path, list(secrets))
    Path(path).write_bytes(data)


def drain(home, offset=0, *, ended=True):
    seen, more = b"", True
    while more:
        data, offset, more = output.read_output(home, RUN, 1, offset, ended=ended)
        seen += data
    return seen, offset


def test_output_comes_in_bounded_chunks(home):
    assert drain(home) == (b"", 0)
    data = random.Random(1).randbytes(600_000)
    write(home, data)
    assert output.read_output(home, RUN, 1, 0, ended=True) == (data[: 2**18], 2**18, True)
    assert drain(home) == (data, len(data))
    assert drain(home, 2**53) == (b"", 2**53)


def test_no_offset_shows_part_of_a_secret(home):
    write(home, b"<SECRET>", [b"SECRET"])
    seen = [drain(home, offset)[0] for offset in range(9)]
    assert seen == [b"<***>", b"***>", *[b">"] * 6, b""]


def test_half_written_secret_is_held_back(home):
    write(home, b"<SEC", [b"SECRET"])
    assert drain(home, ended=False) == (b"<", 1)
    assert drain(home, 2, ended=False) == (b"", 2)
    write(home, b"<SECOND")
    assert drain(home, 1, ended=False) == (b"SECOND", 7)


@pytest.mark.parametrize("seed", range(30))
def test_masking_does_not_depend_on_chunks_or_timing(home, monkeypatch, seed):
    chance = random.Random(seed)
    secrets = [bytes(chance.choices(b"ab", k=chance.randint(2, 6))) for _ in range(2)]
    data = bytes(chance.choices(b"aabb.", k=120))
    write(home, data, secrets)
    whole, _ = drain(home)
    assert not any(secret in whole for secret in secrets)
    monkeypatch.setattr(output, "CHUNK_BYTES", chance.randint(1, 9))
    followed, offset = b"", 0
    for size in [*sorted(chance.sample(range(120), 30)), 120]:
        write(home, data[:size])
        seen, offset = drain(home, offset, ended=size == 120)
        followed += seen
    assert followed == whole


@pytest.mark.parametrize(
    ("data", "pattern", "found"),
    [
        (b"a\r\nDONE\r\nb", "^DONE$", True),
        (b"not DONE\n", "^DONE$", False),
        (b"ERROR \xff\x00 here", "ERROR.*here", True),
        ("größe".encode(), "^gr.ße$", True),
        (b"a" * 100_000 + b"!", "^(a+)+$", False),
        (b"", "x", False),
    ],
    ids=range(6),
)
def test_search(home, data, pattern, found):
    write(home, data)
    assert output.search_output(home, RUN, 1, {4: pattern}) == ((4,) if found else ())


def test_search_sees_across_cuts_and_takes_none_for_a_line_end(home, monkeypatch):
    monkeypatch.setattr(output, "SEARCH_CHARACTERS", 16)
    monkeypatch.setattr(output, "LONGEST_MATCH", 4)
    patterns = dict(enumerate(["WARN", "^WARN", "WARN$", r"\bWARN", "y$"]))
    for before in range(1, 50):
        write(home, b"x" * before + b"WARN" + b"x" * 11 + b"y")
        assert output.search_output(home, RUN, 1, patterns) == (0, 4)


def test_purge_spares_kept_and_later_days(home):
    for folder in (home.output, home.attempts):
        for day in ("2027-01-01", "2027-01-02", "2027-01-03", "2027-01-05"):
            (folder / day).mkdir(exist_ok=True)
            (folder / day / "s.j.1.1").touch()
    output.purge_output(
        home, output_before="2027-01-03", attempts_before="2027-01-05", keep={"2027-01-01"}
    )
    assert sorted(day.name[-1] for day in home.output.iterdir()) == ["1", "3", "5"]
    assert sorted(day.name[-1] for day in home.attempts.iterdir()) == ["1", "5"]


def test_secrets_are_set_replaced_and_removed(home):
    set_secret(home, "KEY", b"one")
    set_secret(home, "KEY", b"two")
    assert (list_secrets(home), read_secret(home, "KEY")) == (["KEY"], b"two")
    remove_secret(home, "KEY")
    with pytest.raises(RefusedError):
        remove_secret(home, "KEY")


@pytest.mark.parametrize(
    ("name", "value"),
    [("../token", b"x"), ("", b"x"), ("K", b""), ("K", b"a\0"), ("K", b"x" * 70_000)],
    ids=range(5),
)
def test_bad_secrets_are_refused(home, name, value):
    with pytest.raises(InvalidError):
        set_secret(home, name, value)
    assert list_secrets(home) == []
