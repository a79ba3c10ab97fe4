"""The Shovels that join a site's broker to the one above. They run on the one above."""

import hmac
import ssl
from urllib.parse import parse_qsl, quote, urlencode

from ..host.home import Home
from ..host.settings import load_settings
from ..schema.errors import UnreachableError
from ..schema.tree import Tree
from ..schema.urls import Url
from .address import admin_address, site_address
from .topology import LANES, Names

type Shovel = dict[str, object]

_DEBIAN_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


def bridge_login(site_key: bytes, domain: str) -> tuple[str, str]:
    """A name and a password. Derived, so that both masters have the same and no store holds it."""
    name = f"bridge.{domain}"
    return name, hmac.digest(site_key, name.encode(), "sha256").hex()


def shovel_names(names: Names, domain: str) -> list[str]:
    """Each is named after the queue that it empties."""
    return [names.bridge(domain, way, lane) for way in ("down", "up") for lane in LANES]


def shovels(
    home: Home, names: Names, tree: Tree, domain: str, site_key: bytes
) -> dict[str, Shovel]:
    above = Url.parse(admin_address(home, tree, tree.broker_of(tree.path(domain)[-2])).url)
    here = [f"amqp:///{quote(above.vhost, safe='')}"]  # within the node, with no login
    name, password = bridge_login(site_key, domain)
    site = Url.parse(site_address(home, tree, domain).url).with_login(names.user(name), password)
    there = [str(each) for each in site._replace(query=_options(home, site)).each()]
    return {
        names.bridge(domain, way, lane): {
            "src-protocol": "amqp091",
            "src-uri": here if way == "down" else there,
            "src-queue": names.bridge(domain, way, lane),
            "src-prefetch-count": 64,
            "dest-protocol": "amqp091",
            "dest-uri": there if way == "down" else here,
            "dest-exchange": names.bridge(domain, way, "end"),
            "ack-mode": "on-confirm",
            "reconnect-delay": 1,
        }
        for way in ("down", "up")
        for lane in LANES
    }


def _options(home: Home, site: Url) -> str:
    options, given = {"heartbeat": "5", "connection_timeout": "5000"}, dict(parse_qsl(site.query))
    if site.scheme == "amqps":
        # Unless it is told to, a Shovel on 3.10 checks no certificate.
        options["verify"] = "verify_peer"
        options["cacertfile"] = given.get("cacertfile") or _authorities(home)
    return urlencode(options | given, safe="/", quote_via=quote)


def _authorities(home: Home) -> str:
    if own := load_settings(home).broker_ca:
        return str(own)
    if home.identity().broker_ca:
        # A backup master has them from its ticket, and must not break the Shovels by a guess.
        raise UnreachableError("this master cannot set up Shovels; set broker_ca as on the other")
    return ssl.get_default_verify_paths().cafile or _DEBIAN_AUTHORITIES
