"""Brokers' URLs, which may list a cluster's hosts: `amqps://user:password@one,two:5671/vhost`."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

_SHAPE = re.compile(r"(\w+)://(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(?:\?([^#]*))?")
_HOST = re.compile(r"([\w.-]+|\[[^\]]+\])(:\d+)?")


class Url(NamedTuple):
    scheme: str
    login: str  # still percent-encoded, as is the path
    hosts: tuple[str, ...]  # each with its port, if it has one
    path: str
    query: str

    @classmethod
    def parse(cls, text: str) -> Url:
        """The ValueError never quotes the text, which holds a password."""
        if not (found := _SHAPE.fullmatch(text)):
            raise ValueError("not a URL")
        scheme, login, hosts, path, query = found.groups("")
        return cls(scheme.lower(), login, tuple(hosts.split(",")), path, query)

    def __str__(self) -> str:
        login, query = self.login and f"{self.login}@", self.query and f"?{self.query}"
        return f"{self.scheme}://{login}{self.place}{self.path}{query}"

    @property
    def place(self) -> str:
        return ",".join(self.hosts)

    @property
    def user(self) -> str:
        return unquote(self.login.partition(":")[0])

    @property
    def password(self) -> str:
        return unquote(self.login.partition(":")[2])

    @property
    def vhost(self) -> str:
        return unquote(self.path[1:]) or "/"

    def each(self) -> list[Url]:
        return [self._replace(hosts=(host,)) for host in self.hosts]

    def with_login(self, user: str, password: str) -> Url:
        return self._replace(login=f"{quote(user, safe='')}:{quote(password, safe='')}")


def is_url(text: str, scheme: str) -> bool:
    """Of that scheme, with TLS or without."""
    try:
        url = Url.parse(text)
        named = all(_HOST.fullmatch(it) and urlsplit(f"//{it}").port != 0 for it in url.hosts)
    except ValueError:
        return False
    return named and url.scheme in (scheme, f"{scheme}s")
