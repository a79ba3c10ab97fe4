"""Where a transfer's files are: an action's URLs, and a request's path below them."""

import base64
import posixpath
import re
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from .problems import quote, suggest

PORTS = {"sftp": 22, "ftp": 21, "ftps": 21, "s3": 0, "http": 80, "https": 443}
MAX_PATH_BYTES = 4096
RATE = r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?([kKMG]i?)?(B|bit)/s"
PREFIXES = {"Gi": 2**30, "G": 10**9, "Mi": 2**20, "M": 10**6, "Ki": 2**10, "K": 1000, "": 1}


class Location(Struct, frozen=True):
    scheme: str  # "file" for a local folder
    folder: str  # absolute; on a server, /~ is the login's own folder
    host: str = ""  # for S3, the bucket
    port: int = 0
    user: str = ""

    def below(self, other: Location) -> str | None:
        """This folder's path within `other`, which is empty if they are the same."""
        if (self.scheme, self.host, self.port, self.user) != (
            (other.scheme, other.host, other.port, other.user)
        ):
            return None
        own, outer = self.folder.rstrip("/") + "/", other.folder.rstrip("/") + "/"
        return own.removeprefix(outer).rstrip("/") if own.startswith(outer) else None


def locate(url: str) -> Location:
    """Raises ValueError. Its message never repeats the URL, which may hold a password."""
    if not url.isprintable():
        raise ValueError("holds a control character; remove it")
    if "{{" in url:
        raise ValueError("templates are not filled in here; put them in the transfer job's `path`")
    if url.startswith("/"):
        return Location("file", _tidy(url))
    if url.startswith("~"):
        raise ValueError("~ is not filled in here; write the folder out, as in /home/me/in")
    scheme, found, rest = url.partition("://")
    if not (found and scheme.isalnum()):
        raise ValueError("is no absolute folder or URL; write /data/in or sftp://user@host/in")
    if scheme not in PORTS:
        raise ValueError(f"unknown protocol {quote(scheme)}; {suggest(scheme, PORTS)}")
    # Looked for before splitting, since a password may hold a slash.
    if re.match(r"[^/\[]*:(?![0-9]+/).*@", rest):
        raise ValueError(
            "a URL cannot hold a password; write {url: ..., secret: NAME}, "
            "and run `daybreak secret set NAME`"
        )
    if "?" in rest or "#" in rest:
        raise ValueError("a URL here cannot hold ? or #; in a folder's name, write %3F or %23")
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise ValueError("has a bad host or port; write it as in sftp://host:2222/in") from None
    if not parts.hostname or " " in parts.hostname:
        raise ValueError(f"names no {'bucket' if scheme == 's3' else 'host'}; add it after ://")
    if scheme == "s3" and (port or parts.username):
        raise ValueError("is written s3://bucket/prefix; use `server` and `secret` for the rest")
    folder, user = _tidy(unquote(parts.path)), unquote(parts.username or "")
    if not (folder + user).isprintable():
        raise ValueError("holds a control character; remove it")
    return Location(scheme, folder, parts.hostname, port or PORTS[scheme], user)


def _tidy(folder: str) -> str:
    return posixpath.normpath("/" + folder.lstrip("/"))


def parse_location(text: str) -> str:
    locate(text)
    return text


def parse_server(text: str) -> str:
    if not text.startswith(("http://", "https://")) or locate(text).user:
        raise ValueError("is the address of an S3 server; write it as in https://s3.example.com")
    return text


def parse_path(text: str) -> str:
    """A request's path in its plain form. `.` is the whole folder."""
    if not text.strip():
        raise ValueError("the path is empty; name a file, a folder or a glob, or . for everything")
    if len(text.encode(errors="replace")) > MAX_PATH_BYTES:
        raise ValueError(f"the path is longer than {MAX_PATH_BYTES:,} bytes; shorten it")
    names = text.split("/")
    if text.startswith("/") or ".." in names:
        raise ValueError(
            f"{quote(text)} leads outside the action's folder; give a path below its `from`, "
            "with no .. and no / in front"
        )
    if "\\" in text or "\0" in text:
        raise ValueError("a path cannot hold a backslash or a NUL; put / between folders")
    return "/".join(name for name in names if name not in ("", ".")) or "."


def is_text(path: str) -> bool:
    """A name that is not UTF-8 on disk cannot be put in a message."""
    return path.encode(errors="replace").decode() == path


def parse_host_key(text: str) -> str:
    kind, _, rest = text.strip().partition(" ")
    try:
        key = base64.b64decode(rest.partition(" ")[0], validate=True)
    except ValueError:
        key = b""
    if not kind or not key.startswith(len(kind).to_bytes(4) + kind.encode()):
        raise ValueError(
            f"{quote(text)} is not a public key; write it as in the server's .pub file: "
            "ssh-ed25519 AAAA..."
        )
    return text.strip()


def parse_rate(text: str) -> int:
    """Bytes a second."""
    if not (match := re.fullmatch(RATE, text)):
        raise ValueError(f"{quote(text)} is not a rate; write 500kB/s, 10MiB/s or 100Mbit/s")
    number, prefix, unit = match.groups("")
    return round(float(number) * PREFIXES[prefix.capitalize()] / (8 if unit == "bit" else 1))


def show_rate(rate: float) -> str:
    prefix = next(prefix for prefix, unit in PREFIXES.items() if rate % unit == 0)
    return f"{int(rate) // PREFIXES[prefix]}{prefix}B/s"
