"""An FTP server that misbehaves in folders of certain names: PORT ROOT PASSWORD_FILE."""

import errno
import io
import os
import sys
from pathlib import Path

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.filesystems import AbstractedFS
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer

ROOM = 100_000


class Faulty(io.FileIO):
    def write(self, data):
        if "/truncating/" in self.name:
            return super().write(data[: max(0, ROOM - self.tell())])
        if "/corrupting/" in self.name:
            return super().write(bytes(data).swapcase())
        if "/full/" in self.name and self.tell() + len(data) > ROOM:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return super().write(data)


class Files(AbstractedFS):
    def open(self, filename, mode):
        return Faulty(filename, mode)

    def rename(self, src, dst):
        if "/windows/" in dst and os.path.exists(dst):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        super().rename(src, dst)


class Handler(FTPHandler):
    abstracted_fs = Files
    authorizer = DummyAuthorizer()
    auth_failed_timeout = 0

    def ftp_SIZE(self, path):  # noqa: N802
        if "/forgetful/" in path:
            self.ac_in_buffer = b""  # the commands that were sent ahead
        super().ftp_SIZE(path)

    def ftp_RETR(self, path):  # noqa: N802
        if path.endswith("/touched"):
            os.utime(path, (1e9, 1e9))
        return super().ftp_RETR(path)

    def handle_auth_failed(self, msg, password):
        super().handle_auth_failed(f"{password} is wrong", password)


if __name__ == "__main__":
    port, root, password = sys.argv[1:]
    Handler.authorizer.add_user("bank", Path(password).read_text(), root, perm="elradfmwMT")
    FTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
