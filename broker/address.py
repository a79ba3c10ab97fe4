"""Where the broker is, for this home's processes and for other workstations."""

from msgspec import Struct

from ..host.home import Home
from ..host.secrets import read_secret
from ..host.settings import Settings, load_settings
from ..schema.errors import RefusedError, UnreachableError
from ..schema.tree import MASTERS_BROKER, Tree
from ..schema.urls import Url, is_url
from .access import USER, Access, read_access


class BrokerAddress(Struct, frozen=True):
    url: str
    api_url: str | None = None  # the management API; takes the URL's login unless it has its own
    ca: str | None = None  # PEM; without it, TLS trusts the system's authorities

    def __repr__(self) -> str:
        return f"BrokerAddress({self.url.rpartition('@')[2]})"  # keeps the password out of logs


def has_private_broker(home: Home, settings: Settings) -> bool:
    return not (home.identity().broker_url or settings.broker_url)


def broker_address(home: Home) -> BrokerAddress:
    identity = home.identity()
    if identity.broker_url:
        return BrokerAddress(identity.broker_url, None, identity.broker_ca)
    return master_address(home)


def master_address(home: Home) -> BrokerAddress:
    """With the right to declare and to write anywhere."""
    settings = load_settings(home)
    if settings.broker_url:
        return BrokerAddress(settings.broker_url, settings.broker_api_url, _own_ca(settings))
    identity = home.identity()
    if backup := identity.backup:
        return BrokerAddress(backup.broker_url, backup.broker_api_url, identity.broker_ca)
    access = _private_access(home)
    return BrokerAddress(
        f"amqp://{USER}:{access.password}@127.0.0.1:{access.ports['amqp']}/%2F",
        f"http://127.0.0.1:{access.ports['api']}",
    )


def public_address(home: Home) -> BrokerAddress:
    """What another workstation is told, once its own login is put in the URL."""
    settings = load_settings(home)
    if not (settings.listen and has_private_broker(home, settings)):
        return master_address(home)
    host = f"[{settings.listen}]" if ":" in settings.listen else settings.listen
    url = f"amqps://{host}:{_private_access(home).ports['tls']}/%2F"
    ca = _own_ca(settings) if settings.tls_cert else home.authority.read_text("ascii")
    return BrokerAddress(url, None, ca)


def site_address(home: Home, tree: Tree, domain: str) -> BrokerAddress:
    """A site's broker, from the master's secret: its URL, and maybe its management API's."""
    secret = tree.domains[domain].broker
    assert secret
    fix = (
        f"run `daybreak secret set {secret}` on the master, and give the broker's URL and that of "
        "its API, as in amqps://user:password@host/vhost https://host:15671"
    )
    try:
        urls = read_secret(home, secret).decode("utf-8-sig", "replace").split()
    except RefusedError:
        raise UnreachableError(f"the broker of {domain} is not known; {fix}") from None
    if not (1 <= len(urls) <= 2 and all(map(is_url, urls, ("amqp", "http"), strict=False))):
        raise UnreachableError(f"secret {secret} does not name the broker of {domain}; {fix}")
    backup = home.identity().backup
    ca = _own_ca(load_settings(home)) or (home.identity().broker_ca if backup else None)
    return BrokerAddress(urls[0], urls[1] if urls[1:] else None, ca)


def admin_address(home: Home, tree: Tree, broker: str) -> BrokerAddress:
    return master_address(home) if broker == MASTERS_BROKER else site_address(home, tree, broker)


def guest_address(home: Home, tree: Tree, broker: str, user: str, password: str) -> BrokerAddress:
    """For a workstation or a publisher."""
    known = public_address(home) if broker == MASTERS_BROKER else site_address(home, tree, broker)
    url = Url.parse(known.url).with_login(user, password)._replace(query="")
    return BrokerAddress(str(url), None, known.ca)


def _own_ca(settings: Settings) -> str | None:
    # `ssl` takes only ASCII, and bundles often carry accented names in their comments.
    return settings.broker_ca.read_text("ascii", "ignore") if settings.broker_ca else None


def _private_access(home: Home) -> Access:
    access = read_access(home)
    if access is None:
        raise UnreachableError(f"the broker of {home.path} has never run; run `daybreak up`")
    return access
