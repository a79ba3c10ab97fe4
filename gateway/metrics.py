"""The metrics."""

from starlette.routing import BaseRoute

from ..host.home import Home
from .auth import Authenticator
from .calling import Caller


def routes(home: Home, caller: Caller, auth: Authenticator) -> list[BaseRoute]:
    return []
