"""What holds for every protocol, against real servers."""

import hashlib
import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from unittest import mock

import pytest
from carrying import MIB, carrier_between, midway, noise, start_mover
from servers import (  # noqa: F401
    FtpServer,
    Place,
    WebServer,
    free_port,
    ftp_server,
    ftps_server,
    https_server,
    make_key,
    place,
    quirky_server,
    s3_server,
    sftp_server,
)
from sites import eventually

from daybreak.transfer import ftp_session
from daybreak.transfer.carrier import fetch_host_key
from daybreak.transfer.errors import CancelledError, TransferError

# ruff: noqa: F811
REMOTE = ["sftp", "ftp", "ftps", "quirky", "s3"]
UPLOADS = [("local", each) for each in ["local", *REMOTE]]
DOWNLOADS = [(each, "local") for each in REMOTE]
ROUTES = [*UPLOADS, *DOWNLOADS, ("sftp", "s3"), ("s3", "ftps"), ("ftp", "sftp")]
LONG_ROUTES = [route for route in [*UPLOADS, *DOWNLOADS] if not {"quirky", "ftp"} & set(route)]
LONG_ROUTES += [("https", "local")]
THEN = 1_700_000_000
TREE = {
    "top.csv": b"a,b\r\n1,2\n",
    "batch[1]/one two.csv": noise(70_000),
    "batch[1]/Zürich 50%#?.csv": b"z",
    "batch[1]/deep/.hidden": b"",
    "batch1/-a": noise(MIB + 1),
}
LARGE = noise(22 * MIB + 5)
MIDWAY = 12 * MIB  # past the first part of an S3 upload


@pytest.fixture
def between(tmp_path):
    with ExitStack() as carriers:
        yield lambda source, destination, **keys: carriers.enter_context(
            carrier_between(source, destination, tmp_path / "journals", **keys)
        )


def filled(place, files):
    for name, data in files.items():
        place.write(name, data, THEN)
    return place


def failure(carrier, path, token="request", **more):
    with pytest.raises(TransferError) as caught:
        carrier.carry(path, token, **more)
    return caught.value


def outcomes(results):
    return {result.path: result.outcome for result in results}


@pytest.mark.parametrize(("start", "end"), ROUTES)
def test_a_tree_is_copied_then_found_identical_then_moved(start, end, place, between):
    source, destination = filled(place(start), TREE), place(end)
    carrier, progress = between(source, destination), []
    results = carrier.carry(".", "one", lambda *numbers: progress.append(numbers))
    assert {(each.path, each.size, each.sha256, each.outcome) for each in results} == {
        (name, len(data), hashlib.sha256(data).hexdigest(), "copied") for name, data in TREE.items()
    }
    size = sum(map(len, TREE.values()))
    assert progress[-1] == (size, size, len(TREE), len(TREE))
    assert destination.files() == source.files() == TREE
    assert destination.mtime("top.csv") == THEN
    assert carrier.scan("**/*.csv").files.keys() == {name for name in TREE if name.endswith(".csv")}
    assert carrier.scan("top.csv").files["top.csv"].size == len(TREE["top.csv"])
    assert carrier.scan("absent/*").files == {}
    assert outcomes(carrier.carry("batch[1]", "two")) == {
        name: "identical" for name in TREE if name.startswith("batch[1]")
    }
    source.write("batch1/new", b"new")
    between(source, destination, mode="move").carry(".", "three")
    assert (source.files(), destination.files()) == ({}, TREE | {"batch1/new": b"new"})


@pytest.mark.parametrize("end", ["local", "sftp", "ftp", "quirky", "s3"])
def test_what_exists_is_kept_unless_the_action_replaces_it(end, place, between):
    source = filled(place("local"), {"windows/a": b"new", "windows/b": b"free"})
    destination = filled(place(end), {"windows/a": b"old"})
    error = failure(between(source, destination, mode="move"), "windows")
    assert error.permanent and "'windows/a' exists at the destination" in str(error)
    skipping = between(source, destination, existing="skip", mode="move")
    assert outcomes(skipping.delivered("request")) == {"windows/b": "copied"}
    assert outcomes(skipping.carry("windows/a", "two")) == {"windows/a": "skipped"}
    assert source.files() == {"windows/a": b"new"}
    assert destination.files() == {"windows/a": b"old", "windows/b": b"free"}
    between(source, destination, existing="replace").carry("windows/a", "three")
    assert destination.files() == {"windows/a": b"new", "windows/b": b"free"}


@pytest.mark.parametrize("end", ["local", "sftp", "ftp", "s3"])
def test_a_file_that_appears_during_the_copy_is_not_replaced(end, place, between):
    source, destination = filled(place("local"), {"a": noise(300_000)}), place(end)
    with midway(1, lambda _: destination.write("a", b"theirs")):
        error = failure(between(source, destination), "a")
    assert "exists at the destination" in str(error)
    assert destination.files() == {"a": b"theirs"}


@pytest.mark.parametrize("end", ["local", "sftp", "ftp", "s3"])
def test_two_requests_for_one_destination_leave_one_whole_file(end, place, between):
    destination, versions = place(end), [noise(2 * MIB, seed) for seed in (1, 2)]
    sources = [filled(place("local"), {"a": data}) for data in versions]
    carriers = [between(each, destination, existing="replace", rate="10MB/s") for each in sources]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda carrier: carrier.carry("a", str(id(carrier))), carriers))
    assert destination.files() in [{"a": data} for data in versions]


@pytest.mark.parametrize(("start", "end"), LONG_ROUTES)
def test_a_killed_mover_is_resumed(start, end, place, between, tmp_path):
    source, destination = filled(place(start), {"big": LARGE}), place(end)
    with start_mover(source, destination, tmp_path / "journals", "big", "r", MIDWAY) as mover:
        try:
            assert mover.stdout.readline() == b"halted\n"
            eventually(lambda: sum(destination.unfinished()) > 5 * MIB)
        finally:
            mover.kill()
    assert "big" not in destination.files()
    (result,) = between(source, destination).carry("big", "r")
    assert result.resumed_from >= 2 * MIB
    assert result.sha256 == hashlib.sha256(LARGE).hexdigest()
    assert destination.files() == {"big": LARGE}
    assert destination.unfinished() == []


@pytest.mark.parametrize(("start", "end"), LONG_ROUTES[1:])
def test_a_killed_server_is_resumed(start, end, place, between):
    data = LARGE * 2 if end == "local" else LARGE  # more than sockets hold
    source, destination = filled(place(start), {"big": data}), place(end)
    server = (source if end == "local" else destination).server

    def kill(_):
        eventually(lambda: sum(destination.unfinished()) > 2 * MIB)
        server.kill()

    with midway(3 * MIB if end == "local" else MIDWAY, kill):
        assert not failure(between(source, destination), "big").permanent
    assert "big" not in destination.files()
    server.start()
    (result,) = between(source, destination).carry("big", "request")
    assert result.resumed_from
    assert destination.files() == {"big": data}


def interrupt(carrier, destination, path="big"):
    """The copy has let go of its draft when this returns."""
    halted = threading.Event()

    def halt(meter):
        halted.set()
        meter.stop.wait()

    def cancelled():
        return halted.is_set() and sum(destination.unfinished()) > 2 * MIB

    with (
        mock.patch("daybreak.transfer.carrier.GRACE_SECONDS", 60),
        midway(MIDWAY, halt),
        pytest.raises(CancelledError),
    ):
        carrier.carry(path, "r", cancelled=cancelled)


@pytest.mark.parametrize(("start", "end"), [("local", "sftp"), ("sftp", "local")])
def test_a_damaged_draft_is_not_resumed(start, end, place, between):
    source, destination = filled(place(start), {"big": LARGE}), place(end)
    interrupt(between(source, destination), destination)
    with next(destination.path.iterdir()).open("r+b") as draft:
        draft.write(bytes(4096))
    assert between(source, destination).carry("big", "r")[0].resumed_from == 0
    assert destination.files() == {"big": LARGE}


@pytest.mark.parametrize("end", ["local", "s3"])
def test_a_source_that_changed_in_secret_is_not_resumed(end, place, between):
    source, destination = filled(place("local"), {"big": LARGE}), place(end)
    interrupt(between(source, destination), destination)
    source.write("big", other := b"x" + LARGE[1:], THEN)
    assert between(source, destination).carry("big", "r")[0].resumed_from == 0
    assert (destination.files(), destination.unfinished()) == ({"big": other}, [])


def test_another_workstation_resumes_without_the_journal(place, between, tmp_path):
    source, destination = filled(place("local"), {"big": LARGE}), place("ftp")
    interrupt(between(source, destination), destination)
    with carrier_between(source, destination, tmp_path / "elsewhere") as carrier:
        assert carrier.carry("big", "r")[0].resumed_from
    assert destination.files() == {"big": LARGE}


@pytest.mark.parametrize("end", ["local", "sftp", "ftp", "s3"])
def test_discard_removes_only_its_own_leftovers(end, place, between, tmp_path):
    source, destination = filled(place("local"), {"in/big": LARGE}), place(end)
    carrier = between(source, destination)
    interrupt(carrier, destination, "*/b*")
    (source.path / "in/big").unlink()
    assert between(destination, source).scan("in").files == {}
    carrier.discard("*/b*", "another")
    assert destination.unfinished()
    carrier.discard("*/b*", "r")
    assert (destination.files(), destination.unfinished()) == ({}, [])
    assert not any((tmp_path / "journals").iterdir())


@pytest.mark.parametrize("protocol", ["sftp", "ftp", "s3", "https"])
def test_a_silent_server_is_a_stall_and_a_restart_goes_unnoticed(protocol, place, between):
    source = filled(place(protocol), {"a": b"a", "b": b"b"})
    carrier = between(source, place("local"))
    carrier.carry("a", "one")
    source.server.kill()
    source.server.start()
    carrier.carry("b", "two")
    source.server.signal("suspend")
    try:
        error = failure(between(source, place("local"), stall="1s"), "a")
    finally:
        source.server.signal("resume")
    assert not error.permanent and "stalled" in str(error)


def test_a_cancel_does_not_wait_for_a_silent_server(place, between):
    source, asked = filled(place("ftp"), {"a": b"a"}), threading.Event()
    carrier = between(source, place("local"), stall="1h")
    source.server.signal("suspend")
    try:
        with pytest.raises(CancelledError):
            carrier.carry("a", "one", lambda *_: asked.set(), asked.is_set)
    finally:
        source.server.signal("resume")
    assert outcomes(carrier.carry("a", "two")) == {"a": "copied"}


@pytest.mark.parametrize("protocol", ["local", "sftp", "ftp", "quirky"])
def test_links_are_never_followed(protocol, place, between):
    outside = filled(place(protocol), {"private": b"private"})
    linked, other = filled(place(protocol), {"plain": b"plain"}), place("local")
    (linked.path / "folder").symlink_to(outside.path)
    (linked.path / "file").symlink_to(outside.path / "private")
    fetching = between(linked, other)
    for path in ("file", "folder", "folder/private", "folder/*", "*/private", "../x", "/etc", ""):
        assert failure(fetching, path).permanent
    found = outcomes(fetching.carry(".", "all"))
    assert found == {"file": "ignored", "folder": "ignored", "plain": "copied"}
    assert other.files() == {"plain": b"plain"}
    sending = between(filled(other, {"folder/a": b"a", "file": b"a"}), linked, existing="replace")
    for path in ("folder/a", "file"):
        assert "link" in str(failure(sending, path))
    assert outside.files() == {"private": b"private"}


def test_listed_names_cannot_lead_outside(place, between, tmp_path):
    source = filled(place("s3"), {"../up": b"a", "..\\up": b"b", "good": b"c"})
    destination = place("local")
    assert "unsafe" in str(failure(between(source, destination), "."))
    assert destination.files() == {"good": b"c"}
    assert not (tmp_path / "up").exists()


@pytest.mark.parametrize("protocol", ["local", "sftp", "ftp"])
def test_names_need_not_be_unicode(protocol, place, between):
    files = {os.fsdecode(b"caf\xe9"): b"a", " spaced ": b"b", "n" * 255: b"c"}
    source, middle, end = filled(place("local"), files), place(protocol), place("local")
    between(source, middle, mode="move").carry(".", "one")
    between(middle, end).carry(".", "two")
    assert end.files() == files


@pytest.mark.parametrize(("start", "end"), [*ROUTES, ("ftp", "ftp")])
def test_small_files_go_in_batches(start, end, place, between):
    files = {f"{number % 2}/{number}": noise(number * 16_384, number) for number in range(6)}
    source, destination = filled(place(start), files), place(end)
    results = between(source, destination, mode="move", parallel=1).carry(".", "r")
    assert {each.path: each.sha256 for each in results} == {
        name: hashlib.sha256(data).hexdigest() for name, data in files.items()
    }
    assert (source.files(), destination.files()) == ({}, files)
    assert {destination.mtime(name) for name in files} == {THEN}


@pytest.mark.parametrize("folder", ["plain", "forgetful"])
def test_ftp_finds_a_change_in_a_batch_even_if_commands_sent_ahead_are_lost(
    folder, place, between, monkeypatch
):
    monkeypatch.setattr(ftp_session, "PROBE_SECONDS", 0.2)
    files = {f"{folder}/{name}": b"a" for name in "ab"}
    source, destination = filled(place("quirky"), files), place("local")
    source.write(f"{folder}/touched", b"a", THEN)
    assert "touched' changed" in str(failure(between(source, destination, parallel=1), folder))
    assert destination.files() == files


def test_a_line_break_in_a_name_is_no_ftp_command(place, between):
    source = filled(place("local"), {"a\r\nDELE kept": b"a"})
    destination = filled(place("ftp"), {"kept": b"kept"})
    assert "line break" in str(failure(between(source, destination), "."))
    assert destination.files() == {"kept": b"kept"}


@pytest.mark.parametrize(
    ("folder", "keys", "words"),
    [
        ("truncating", {}, "has 100,000 bytes at the destination"),
        ("truncating", {"mode": "move"}, "has 100,000 bytes at the destination"),
        ("corrupting", {"mode": "move"}, "differs at the destination"),
        ("corrupting", {"verify": "full"}, "differs at the destination"),
        ("full", {"mode": "move"}, "check its disk and quota"),
    ],
)
def test_a_bad_copy_is_removed_and_the_source_kept(folder, keys, words, place, between):
    files = {f"{folder}/a": noise(10**6)}
    source, destination = filled(place("local"), files), place("quirky")
    carrier = between(source, destination, **keys)
    error = failure(carrier, folder)
    assert words in str(error) and not error.permanent
    if folder == "full":
        carrier.discard(folder, "request")
    assert (source.files(), destination.files()) == (files, {})


@pytest.mark.parametrize("existing", ["fail", "replace"])
def test_a_move_onto_itself_deletes_nothing(existing, place, between):
    remote = filled(place("sftp"), {"a": b"only copy"})
    carrier = between(Place(remote.path), remote, mode="move", existing=existing)
    assert "same folder" in str(failure(carrier, "a"))
    assert remote.files() == {"a": b"only copy"}


def test_host_keys_are_verified(place, between, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    source, destination = filled(place("sftp"), {"a": b"a"}), place("local")
    right = source.endpoint.pop("host_key")
    assert fetch_host_key(source.endpoint["url"]) == right
    error = failure(between(source, destination), "a")
    assert error.permanent and f"set host_key: {right}" in str(error)
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{source.server.port} {right}\n")
    assert between(source, destination).carry("a", "known")
    source.endpoint["host_key"] = make_key(tmp_path / "other")
    assert "is not the one in `host_key`" in str(failure(between(source, destination), "a"))


def test_a_locked_key_needs_its_passphrase(place, between):
    source, destination = filled(place("sftp"), {"a": b"a"}), place("local")
    source.secrets = {"SFTP_KEY": (source.server.folder / "locked").read_bytes()}
    assert "`passphrase`" in str(failure(between(source, destination), "a"))
    source.endpoint["passphrase"], source.secrets["PHRASE"] = "PHRASE", b"open sesame\n"
    assert between(source, destination).carry("a", "unlocked")


@pytest.mark.parametrize(
    ("secret", "words"),
    [
        (b"PuTTY-User-Key-File-3: ssh-ed25519\r\nEncryption: none\r\n", "puttygen"),
        (b"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me@desk\n", "without .pub"),
        (b"b3BlbnNzaC1rZXktdjEAAAAA\nBG5vbmUAAAAEbm9uZQAAAAAA\n", "whole key file"),
    ],
)
def test_a_key_is_never_sent_as_a_password(secret, words, place, between):
    source = place("sftp")
    source.secrets = {"SFTP_KEY": secret}
    error = failure(between(source, place("local")), "a")
    assert error.permanent and words in str(error)


@pytest.mark.parametrize("protocol", ["local", "sftp", "ftp", "quirky", "s3", "https"])
def test_a_watched_file_goes_only_as_it_was_when_it_settled(protocol, place, between):
    source, destination = filled(place(protocol), {"a": b"a", "b": b"b"}), place("local")
    carrier = between(source, destination)
    seen = carrier.scan("a" if protocol == "https" else "*").files["a"]
    carrier.carry("a", "same", settled=seen)
    source.write("a", b"half")
    assert "changed while" in str(failure(carrier, "a", settled=seen))
    assert destination.files() == {"a": b"a"}


@pytest.mark.parametrize("protocol", ["sftp", "ftp"])
def test_a_server_that_is_away_is_named_as_the_cause(protocol, place, between, tmp_path):
    url = f"{protocol}://127.0.0.1:{free_port()}/in"
    source, destination = filled(place("local"), {"a": b"a"}), Place(tmp_path, {"url": url})
    error = failure(between(source, destination), "a")
    assert (str(error), error.permanent) == (f"cannot connect to {url}: Connection refused", False)


@pytest.mark.parametrize("protocol", ["local", "sftp", "ftp"])
def test_a_missing_source_folder_is_not_an_empty_one(protocol, place, between):
    carrier = between(source := place(protocol), place("local"))
    assert carrier.scan("*").files == {}
    source.path.rmdir()
    assert "there is no folder" in str(failure(carrier, "a"))
    with pytest.raises(TransferError, match="there is no folder"):
        carrier.scan("*")


@pytest.mark.parametrize("protocol", ["ftps", "https", "s3"])
def test_certificates_are_verified(protocol, place, between):
    source = filled(place(protocol), {"a": b"a"})
    del source.endpoint["ca_file"]
    error = failure(between(source, place("local")), "a")
    assert error.permanent and "certificate is not trusted" in str(error)


def test_ftps_never_falls_back_to_plain_text(place, between):
    source = place("ftp")
    source.endpoint["url"] = source.endpoint["url"].replace("ftp:", "ftps:")
    assert "offers no TLS" in str(failure(between(source, place("local")), "a"))


def test_implicit_tls_on_a_server_that_allows_one_connection(place, between, tmp_path):
    server = FtpServer(tmp_path / "server", "implicit")
    server.settings["max_clients"] = 1
    with server:
        # Once this is answered, the connection that showed it to be up was accepted too.
        with socket.create_connection(("127.0.0.1", server.port)) as last, suppress(OSError):
            last.shutdown(socket.SHUT_WR)
            last.recv(1)
        eventually(lambda: len(server.processes()) == 1)
        destination = server.place()
        between(filled(place("local"), TREE), destination).carry(".", "one")
        assert destination.files() == TREE


def test_a_secret_is_kept_out_of_errors_and_renewed(place, tmp_path):
    source = filled(place("quirky"), {"a": b"a"})
    carrier = carrier_between(source, place("local"), tmp_path)
    secrets = carrier._secrets.__self__
    secrets["QUIRKY_PASSWORD"] = b"hunter2"
    with carrier:
        error = failure(carrier, "a")
        assert error.permanent and "*** is wrong" in str(error)
        assert error.__context__ is error.__cause__ is None
        secrets |= source.secrets
        assert carrier.carry("a", "renewed")


def test_http_logins_redirects_and_ranges(place, between, tmp_path):
    rules = """
        location = /token/a { if ($http_authorization != "Bearer t0ken") { return 401; } }
        location = /basic/a { if ($http_authorization != "Basic bWU6dDBrZW4=") { return 401; } }
        location = /moved { return 302 /token/a; }
        location = /busy { return 503; }
        location = /plain { return 302 http://127.0.0.1:PLAIN/token/a; }
        location = /chunked { ssi on; ssi_types *; }
        location = /big { max_ranges 0; }
    """
    server = WebServer(tmp_path / "web")
    server.rules = rules.replace("PLAIN", str(server.plain_port))
    source = Place(server.root, server.endpoint("") | {"secret": "T"}, {"T": b"t0ken"})
    filled(source, {"token/a": b"a", "basic/a": b"b", "chunked": b"c" * 9000, "big": LARGE})
    destination = place("local")
    with server:
        carrier = between(source, destination)
        for path in ("moved", "chunked"):
            carrier.carry(path, path)
        assert not failure(carrier, "busy").permanent
        for path, words in [("plain", "without TLS"), ("x", "no file"), ("token", "cannot list")]:
            assert words in str(failure(carrier, path))
        interrupt(between(source, destination), destination)
        carrier.carry("big", "r")
        source.endpoint["url"] = f"https://me@127.0.0.1:{server.port}"
        between(source, destination).carry("basic/a", "basic")
        source.endpoint = {"url": f"http://127.0.0.1:{server.plain_port}", "secret": "T"}
        assert outcomes(between(source, destination).carry("moved", "p")) == {"moved": "identical"}
    wanted = {"moved": b"a", "basic/a": b"b", "chunked": b"c" * 9000, "big": LARGE}
    assert destination.files() == wanted
    assert destination.mtime("big") == THEN


def test_a_login_does_not_follow_a_redirect_to_another_server(place, between, tmp_path):
    server = WebServer(tmp_path / "web")
    other = WebServer(tmp_path / "other", 'if ($http_authorization != "") { return 400; }')
    server.rules = f"return 302 http://127.0.0.1:{other.plain_port}/a;"
    (other.root / "a").write_bytes(b"a")
    endpoint = {"url": f"http://127.0.0.1:{server.plain_port}", "secret": "T"}
    with server, other:
        assert between(Place(server.root, endpoint, {"T": b"t0ken"}), place("local")).carry(
            "a", "r"
        )


@pytest.mark.parametrize(
    ("start", "end", "sizes", "libraries"),
    [("local", "local", [200], set()), ("sftp", "s3", [20] * 8, {"asyncssh", "boto3"})],
)
def test_a_mover_stays_small(start, end, sizes, libraries, place, tmp_path):
    source = place(start)
    for number, size in enumerate(sizes):
        with (source.path / str(number)).open("wb") as file:
            file.truncate(size * MIB)
    with start_mover(source, place(end), tmp_path, ".", "r", parallel=8) as mover:
        report = json.load(mover.stdout)
    assert report["peak"] < 150 * 10**6
    assert {"asyncssh", "boto3", "ftplib"}.intersection(report["modules"]) == libraries


def test_objects_that_end_at_or_just_past_a_part(place, between):
    files = {"exact": LARGE[: 16 * MIB], "over": LARGE[: 8 * MIB + 1], "small": b"a"}
    source, destination = filled(place("local"), files), place("s3")
    between(source, destination).carry(".", "r")
    assert destination.files() == files


def test_the_rate_is_a_ceiling_for_the_whole_request(place, between):
    source = filled(place("local"), {str(n): noise(100_000) for n in range(6)})
    began = time.monotonic()
    between(source, place("local"), rate="1MB/s").carry(".", "r")
    assert time.monotonic() - began >= 0.5
