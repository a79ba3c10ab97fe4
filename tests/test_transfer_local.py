"""The copy loop's own rules, between local folders."""

import asyncio
import errno
import itertools
import os
import signal
from contextlib import ExitStack
from functools import partial

import pytest
from carrying import MIB, carrier_between, carry_until, midway, noise
from servers import Place

from daybreak.publishers import sources
from daybreak.schema.errors import RefusedError
from daybreak.transfer import local, matching
from daybreak.transfer.carrier import Carrier
from daybreak.transfer.errors import TransferError
from daybreak.transfer.ftp_listing import parse_list
from daybreak.transfer.s3_upload import MAX_PARTS, part_size

NAMES = ["a.csv", "b.txt", ".c.csv", "a[1].csv", "a1.csv", "d/e.csv", "d/f/g.csv", ".h/i.csv"]


@pytest.fixture
def source(tmp_path):
    return Place(tmp_path / "from")


@pytest.fixture
def destination(tmp_path):
    return Place(tmp_path / "to")


@pytest.fixture
def carrier(source, destination, tmp_path):
    return lambda **keys: carrier_between(source, destination, tmp_path / "journals", **keys)


def fill(place, names):
    for name in names:
        place.write(name, name.encode())
    return place.files()


def meddle(file, change):
    if change == "delete":
        file.unlink()
        return
    with file.open({"append": "ab", "rewrite": "r+b", "shrink": "wb"}[change]) as open_file:
        open_file.write(b"x")


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [
        ("*.csv", ["a.csv", "a1.csv", "a[1].csv"]),
        ("*", ["a.csv", "a1.csv", "a[1].csv", "b.txt"]),
        (".*", [".c.csv"]),
        ("a[1].csv", ["a[1].csv"]),
        ("a[[]1].csv", ["a[1].csv"]),
        ("a[12].csv", ["a1.csv"]),
        ("./d//", ["d/e.csv", "d/f/g.csv"]),
        ("d/**", ["d/e.csv", "d/f/g.csv"]),
        ("**/**/**/?.csv", ["a.csv", "d/e.csv", "d/f/g.csv"]),
        ("*/f/*", ["d/f/g.csv"]),
        (".", NAMES),
        ("a.csv/x", []),
    ],
)
def test_what_a_path_matches(pattern, wanted, source, carrier):
    fill(source, [*NAMES, f"d/.daybreak-{'0' * 16}-{'0' * 16}.part"])
    assert sorted(carrier().scan(pattern).files) == sorted(wanted)


@pytest.mark.parametrize("alias", ["from", "link"])
def test_a_destination_inside_the_source_is_left_out(alias, source, tmp_path):
    fill(source, ["a", "sent/b"])
    (tmp_path / "link").symlink_to("from")
    carrier = carrier_between(source, Place(tmp_path / alias / "sent"), tmp_path)
    assert [list(carrier.scan(each).files) for each in (".", "**", "sent/*")] == [["a"], ["a"], []]


def test_a_closed_folder_does_not_hold_up_the_others(source, destination, carrier, monkeypatch):
    fill(source, ["closed/a", "lost+found/b", "open/c"])
    closed, listdir = (
        {(source.path / n).stat().st_ino for n in ("closed", "lost+found")},
        os.listdir,
    )

    def refuse(descriptor):  # root may read any real folder
        if os.fstat(descriptor).st_ino in closed:
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return listdir(descriptor)

    monkeypatch.setattr(os, "listdir", refuse)
    trouble = f"cannot list {source.path}/closed: Permission denied"
    survey = carrier().scan("**")
    assert (list(survey.files), survey.troubles) == (["open/c"], [trouble])
    with pytest.raises(TransferError) as caught:
        carrier().carry(".", "r")
    assert (str(caught.value), list(destination.files())) == (trouble, ["open/c"])


def test_a_file_is_not_moved_from_under_its_writer(source, destination, carrier):
    fill(source, ["a", "b"])
    with (source.path / "a").open("ab") as writer:
        survey = carrier().scan("*")
        assert (list(survey.files), list(survey.unfinished)) == (["b"], ["a"])
        with pytest.raises(TransferError, match="'a' is still open for writing"):
            carrier(mode="move").carry("*", "r")
        assert destination.files() == {"b": b"b"}
        writer.write(b" and the rest")
    assert list(carrier().scan("*", survey).files) == ["a"]
    carrier(mode="move").carry("*", "r")
    assert (source.files(), destination.files()["a"]) == ({}, b"a and the rest")


def test_a_file_that_is_finished_during_a_scan_is_not_seen_at_its_old_size(
    source, carrier, monkeypatch
):
    fill(source, ["a"])
    monkeypatch.setattr(local, "has_writer", lambda _: meddle(source.path / "a", "append"))
    assert carrier().scan("*").files == {}


def test_a_source_that_is_opened_during_its_move_is_kept(source, carrier):
    source.write("a", noise(MIB))
    with (
        ExitStack() as writers,
        midway(1, lambda _: writers.enter_context((source.path / "a").open("ab"))),
        pytest.raises(TransferError, match="still open"),
    ):
        carrier(mode="move").carry("a", "r")
    assert list(source.files()) == ["a"]


def test_a_watch_waits_for_a_writer_and_tells_of_one_that_never_ends(source, carrier, monkeypatch):
    monkeypatch.setattr(sources, "_LEFT_OPEN_SECONDS", 0)
    monkeypatch.setattr(sources, "_LOCAL_SECONDS", 0.01)

    async def watch():
        heard = asyncio.Queue()
        with (source.path / "a").open("wb", buffering=0) as writer:
            writer.write(b"whole")
            look, on_settled = partial(carrier().scan, "*"), lambda new, _: heard.put_nowait(new)
            task = asyncio.create_task(sources.watch_source(look, 0, on_settled, heard.put_nowait))
            assert "waits until its writer closes it" in await heard.get()
        assert (await heard.get())["a"].size == 5
        task.cancel()

    asyncio.run(watch())


def test_no_match_and_too_many_are_failures(source, carrier, monkeypatch):
    (source.path / "empty").mkdir()
    os.mkfifo(source.path / "pipe")
    for path in ("empty", "*", "absent"):
        with pytest.raises(TransferError, match="matches no file"):
            carrier().carry(path, "r")
    fill(source, ["a1", "a2", "a3"])
    with pytest.raises(TransferError, match="matches no file"):
        carrier().carry("a[1]", "r", literal=True)
    monkeypatch.setattr(matching, "MAX_FILES", 2)
    with pytest.raises(TransferError, match="more than 2 files"):
        carrier().carry("a*", "r")


@pytest.mark.parametrize(("path", "names"), [("in", ["in/a", "in/b/c"]), ("a[1]", ["a[1]"])])
def test_a_move_killed_at_any_step_can_be_repeated(path, names, tmp_path):
    """The mover dies before its first file operation, then its second, and so on."""
    for event in ("open", "os.remove"):
        for step in itertools.count(1):
            folder = tmp_path / f"{event}{step}"
            source, destination = Place(folder / "from"), Place(folder / "to")
            files = fill(source, names)
            source.write("a1", b"not asked for")
            setting = source, destination, folder / "journals"
            keys = {"mode": "move", "parallel": 1}
            code = carry_until(event, step, setting, path, "r", keys)
            arrived, left = destination.files(), source.files()
            assert all(arrived.get(name, left.get(name)) == files[name] for name in names)
            results = carrier_between(*setting, **keys).carry(path, "r")
            assert [result.path for result in results if result.sha256] == names
            assert (source.files(), destination.files()) == ({"a1": b"not asked for"}, files)
            if code != -signal.SIGKILL:
                assert code == 0 and step > 1
                break


def test_a_forgotten_move_is_a_new_request(source, carrier):
    fill(source, ["a"])
    moving = carrier(mode="move")
    assert moving.carry("a", "r") == moving.carry("a", "r")
    moving.forget("r")
    with pytest.raises(TransferError, match="matches no file"):
        moving.carry("a", "r")


@pytest.mark.parametrize("others", [[], ["d/b"]], ids=["alone", "batch"])
@pytest.mark.parametrize("there", [False, True])
def test_a_source_goes_only_after_its_copy_is_on_disk(
    there, others, source, destination, carrier, monkeypatch
):
    fill(source, ["d/a", *others])
    fill(destination, ["d/a"] * there)
    synced, fsync, unlink = {}, os.fsync, os.unlink

    def note_fsync(descriptor):
        synced[os.fstat(descriptor).st_ino] = (destination.path / "d/a").exists()
        fsync(descriptor)

    def check_unlink(name, **where):
        if name == "a":
            inodes = [(destination.path / each).stat().st_ino for each in ("d/a", "d", ".")]
            # The data before it gets its name, and the folders after.
            assert [synced[inode] for inode in inodes] == [there, True, True]
        unlink(name, **where)

    monkeypatch.setattr(os, "fsync", note_fsync)
    monkeypatch.setattr(os, "unlink", check_unlink)
    carrier(mode="move", parallel=1).carry("d", "r")
    assert source.files() == {}


@pytest.mark.parametrize("call", ["pwrite", "fsync"])
def test_a_full_disk_leaves_the_source_and_nothing_else(
    call, source, destination, carrier, monkeypatch
):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    files = fill(source, [f"{number}" for number in range(9)])
    monkeypatch.setattr(os, call, full)
    with pytest.raises(TransferError, match="is full") as caught:
        carrier(mode="move", parallel=1).carry(".", "r")
    assert caught.value.permanent
    carrier().discard(".", "r")
    assert (source.files(), destination.files()) == (files, {})


@pytest.mark.parametrize("change", ["append", "rewrite", "shrink", "delete"])
def test_a_source_that_changes_is_a_failure(change, source, destination, carrier):
    source.write("a", noise(2 * MIB), 1_700_000_000)
    file = source.path / "a"
    with (
        midway(1, lambda _: meddle(file, change)),
        pytest.raises(TransferError, match="changed or vanished"),
    ):
        carrier(mode="move").carry("a", "r")
    assert destination.files() == {}
    assert file.exists() == (change != "delete")


@pytest.mark.parametrize("change", ["append", "rewrite", "shrink", "delete"])
def test_one_of_a_batch_that_changes_at_the_source_is_left_out(
    change, source, destination, carrier, monkeypatch
):
    for name in "abc":
        source.write(name, name.encode() * 9, 1_700_000_000)
    pread = os.pread

    def read_and_meddle(*arguments):
        if (data := pread(*arguments)) == b"b" * 9:
            meddle(source.path / "b", change)
        return data

    monkeypatch.setattr(os, "pread", read_and_meddle)
    with pytest.raises(TransferError, match=r"'b' changed|b: No such file"):
        carrier(parallel=1).carry(".", "r")
    assert destination.files() == {"a": b"a" * 9, "c": b"c" * 9}


@pytest.mark.parametrize("mode", ["copy", "move"])
@pytest.mark.parametrize("sizes", [[6 * MIB], [10, 10]], ids=["large", "batch"])
def test_a_copy_that_reads_back_wrong_gets_no_name(
    sizes, mode, source, destination, carrier, monkeypatch
):
    for number, size in enumerate(sizes):
        source.write(str(number), b"a" * size)
    pwrite = os.pwrite

    def spoil_the_start(descriptor, data, offset):
        return pwrite(descriptor, data if offset else b"b" + data[1:], offset)

    monkeypatch.setattr(os, "pwrite", spoil_the_start)
    with pytest.raises(TransferError, match="differs at the destination"):
        carrier(mode=mode, parallel=1).carry(".", "r")
    carrier().discard(".", "r")
    assert (len(source.files()), destination.files()) == (len(sizes), {})


def test_a_name_that_is_taken_during_a_batch_is_not_replaced(source, destination, carrier):
    fill(source, ["d/a", "d/b", "d/c"])
    with (
        midway(1, lambda _: destination.write("d/b", b"theirs")),
        pytest.raises(TransferError, match="'d/b' exists at the destination"),
    ):
        carrier(mode="move", parallel=1).carry(".", "r")
    assert source.files() == {"d/b": b"d/b"}
    assert destination.files() == {"d/a": b"d/a", "d/b": b"theirs", "d/c": b"d/c"}


def test_a_private_file_stays_private(source, destination, carrier):
    fill(source, ["a"])
    (source.path / "a").chmod(0o600)
    carrier().carry("a", "r")
    assert (destination.path / "a").stat().st_mode & 0o7777 == 0o600


def test_one_attempt_cannot_write_into_another(source, destination, carrier):
    source.write("a", data := noise(2 * MIB))

    def second_attempt(_):
        with pytest.raises(TransferError, match="still writing") as caught:
            carrier().carry("a", "r")
        assert not caught.value.permanent

    with midway(1, second_attempt):
        carrier().carry("a", "r")
    assert destination.files() == {"a": data}


def test_a_missing_secret_is_a_permanent_failure(destination, tmp_path):
    def no_secret(name):
        raise RefusedError(f"secret {name} is not set")

    source = Place(tmp_path, {"url": "ftp://127.0.0.1:1/", "secret": "P"})
    action = carrier_between(source, destination, tmp_path).action
    with pytest.raises(TransferError, match="secret P is not set") as caught:
        Carrier(action, no_secret, tmp_path).scan("*")
    assert caught.value.permanent


@pytest.mark.parametrize("size", [0, 10**9, 100 * 10**9, 5 * 2**40])
def test_any_s3_object_fits_its_parts(size):
    assert size <= part_size(size) * MAX_PARTS and 5 * MIB <= part_size(size) <= 5 * 2**30


def test_ftp_listings():
    found = parse_list(
        [
            "total 8",
            "-rw-r--r--+   1 1000     staff         12 Jan  5 17:18 5 Jan 1 2020 x",
            "drwxr-xr-x 2 ftp 4096 Dec 31  2025  lead",
            "lrwxrwxrwx 1 0 0 4 2027-01-05 17:18 link -> /etc",
            "01-05-27  05:18PM       <DIR>          My folder",
            "01-05-2027  17:18                 1234 b.txt",
        ],
        strict=True,
    )
    assert {name: entry.kind for name, entry in found.items()} == {
        "5 Jan 1 2020 x": "file",
        " lead": "folder",
        "link": "other",
        "My folder": "folder",
        "b.txt": "file",
    }
    with pytest.raises(TransferError, match="cannot read"):
        parse_list(["README.TXT;1  2  5-JAN-2027"], strict=True)
