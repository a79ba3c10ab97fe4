"""Where the broker is, for this home's processes and for other workstations."""

from msgspec import Struct

from ..host.home import Home
from ..host.settings import Settings, load_settings
from ..schema.errors import UnreachableError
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
    identity, settings = home.identity(), load_settings(home)
    if settings.broker_url:
        return BrokerAddress(settings.broker_url, settings.broker_api_url, _own_ca(settings))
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


def _own_ca(settings: Settings) -> str | None:
    # `ssl` takes only ASCII, and bundles often carry accented names in their comments.
    return settings.broker_ca.read_text("ascii", "ignore") if settings.broker_ca else None


def _private_access(home: Home) -> Access:
    access = read_access(home)
    if access is None:
        raise UnreachableError(f"the broker of {home.path} has never run; run `daybreak up`")
    return access
