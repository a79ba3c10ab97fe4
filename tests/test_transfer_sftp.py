"""SFTP against asyncssh's server, which takes passwords and can be made to misbehave."""

import asyncio
import errno
import os
import threading
from types import SimpleNamespace

import asyncssh
import pytest
from carrying import carrier_between, noise
from servers import HOST, Place

from daybreak.transfer.errors import FileError, TransferError

PASSWORD = "pässword"
FILES = {f"{number}.csv": noise(number * 9000, number) for number in range(8)}


class Doorman(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return (username, password) == ("bank", PASSWORD)


@pytest.fixture
def ends(tmp_path):
    """A local folder with FILES, and a remote one. Set methods on `Files` to change its server."""

    class Files(asyncssh.SFTPServer):
        pass

    async def listen():
        keys = {"server_host_keys": [key], "sftp_factory": Files}
        return await asyncssh.listen(HOST, 0, server_factory=Doorman, **keys)

    async def serve():
        async with server:
            await stop.wait()

    def carry(source, destination, **keys):
        with carrier_between(source, destination, tmp_path / "notes", parallel=1, **keys) as it:
            try:
                return it.carry(".", "request", first=True)
            except TransferError as error:
                if not isinstance(error, FileError):  # which must have left nothing
                    it.discard(".", "request")
                raise

    key, stop = asyncssh.generate_private_key("ssh-ed25519"), asyncio.Event()
    with asyncio.Runner() as runner:
        server, loop = runner.run(listen()), runner.get_loop()
        thread = threading.Thread(target=runner.run, args=(serve(),))
        thread.start()
        url = f"sftp://bank@{HOST}:{server.get_port()}{tmp_path}/in"
        endpoint = {"url": url, "secret": "P", "host_key": key.export_public_key().decode()}
        local = Place(tmp_path / "out")
        remote = Place(tmp_path / "in", endpoint, {"P": PASSWORD.encode()})
        for name, data in FILES.items():
            local.write(name, data, 1_700_000_000)
        yield SimpleNamespace(local=local, remote=remote, Files=Files, carry=carry)
        loop.call_soon_threadsafe(stop.set)
        thread.join()


def refusing(number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    return refuse


def test_a_login_by_password(ends):
    assert len(ends.carry(ends.local, ends.remote, mode="move")) == len(FILES)
    assert (ends.local.files(), ends.remote.files()) == ({}, FILES)
    assert {ends.remote.mtime(name) for name in FILES} == {1_700_000_000}
    ends.remote.secrets["P"] = b"wrong"
    with pytest.raises(TransferError, match=r"cannot connect to .* refused the login"):
        ends.carry(ends.remote, ends.local)


@pytest.mark.parametrize(
    ("spoil", "keys", "words"),
    [
        (lambda data: data[:100], {}, "bytes at the dest"),
        (bytes.swapcase, {"mode": "move"}, "differs"),
    ],
)
def test_small_files_that_go_together_are_each_verified(spoil, keys, words, ends):
    write = ends.Files.write
    ends.Files.write = lambda self, file, at, data: write(self, file, at, spoil(data))
    with pytest.raises(TransferError, match=words):
        ends.carry(ends.local, ends.remote, **keys)
    assert ends.local.files() == FILES
    assert ends.remote.files() == {"0.csv": b""}


@pytest.mark.parametrize("there", [False, True])
def test_a_failed_fsync_keeps_the_sources(there, ends):
    if there:
        ends.carry(ends.local, ends.remote)
    ends.Files.fsync = refusing(errno.EIO)
    with pytest.raises(TransferError):
        ends.carry(ends.local, ends.remote, mode="move")
    assert ends.local.files() == FILES


def test_one_of_a_batch_that_changes_at_the_source_is_left_out(ends, tmp_path):
    ends.carry(ends.local, ends.remote)
    read = ends.Files.read

    def read_and_grow(self, file, offset, size):
        ends.remote.write("3.csv", FILES["3.csv"] + b"more")
        return read(self, file, offset, size)

    ends.Files.read = read_and_grow
    with pytest.raises(TransferError, match=r"'3\.csv' changed"):
        ends.carry(ends.remote, back := Place(tmp_path / "back"), mode="move")
    assert (list(ends.remote.files()), back.files().keys()) == (["3.csv"], FILES.keys() - {"3.csv"})


def test_a_drop_box_that_cannot_be_listed_and_opens_one_file_at_a_time(ends):
    handles, open_file, close = set(), ends.Files.open, ends.Files.close

    def open_one(self, *arguments):
        if handles:
            raise asyncssh.SFTPFailure("too many open files")
        handles.add(file := open_file(self, *arguments))
        return file

    ends.Files.open, ends.Files.scandir = open_one, refusing(errno.EACCES)
    ends.Files.close = lambda self, file: handles.discard(file) or close(self, file)
    for number in range(10):
        ends.local.write(f"more{number}", b"more")
    ends.carry(ends.local, ends.remote)
    assert ends.remote.files() == ends.local.files()


def test_without_a_replacing_rename_the_old_file_outlives_a_failure(ends):
    def unsupported(*_):
        raise asyncssh.SFTPOpUnsupported("no")

    def rename_no_draft(self, old, new):
        return (refusing(errno.EACCES) if old.endswith(b".part") else rename)(self, old, new)

    rename, ends.Files.posix_rename = ends.Files.rename, unsupported
    ends.remote.write("1.csv", b"old")
    ends.Files.rename = rename_no_draft
    with pytest.raises(TransferError, match="Permission denied"):
        ends.carry(ends.local, ends.remote, existing="replace")
    assert ends.remote.files() == {"1.csv": b"old"}
    ends.Files.rename = rename
    ends.carry(ends.local, ends.remote, existing="replace")
    assert ends.remote.files() == FILES


@pytest.mark.parametrize(
    ("call", "disk", "words"),
    [
        ("open", {"flags": os.ST_RDONLY}, "read-only"),
        ("open", {"bavail": 0}, "is full"),
        ("write", {"bavail": 0}, "is full"),
    ],
)
def test_a_bare_failure_is_explained_by_the_disk(call, disk, words, ends):
    setattr(ends.Files, call, refusing(errno.EIO))
    roomy = {"frsize": 4096, "blocks": 10**6, "bavail": 10**6}
    ends.Files.statvfs = lambda *_: asyncssh.SFTPVFSAttrs(**roomy | disk)
    with pytest.raises(TransferError, match=words) as caught:
        ends.carry(ends.local, ends.remote, mode="move")
    assert caught.value.permanent
    assert ends.local.files() == FILES
