"""The private node's password and ports.

They are kept outside its folder, so that wiping that folder changes nothing for its clients.
"""

from pathlib import Path

import msgspec
from msgspec import Struct

from ..host.home import Home, write_private
from ..schema.errors import RefusedError

USER = "daybreak"


class Access(Struct, frozen=True):
    password: str
    ports: dict[str, int]  # amqp, tls, api, distribution, epmd


def _file(home: Home) -> Path:
    return home.path / "broker.json"


def read_access(home: Home) -> Access | None:
    try:
        return msgspec.json.decode(_file(home).read_bytes(), type=Access)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise RefusedError(f"{_file(home)} is damaged ({error}); restore or delete it") from None


def write_access(home: Home, access: Access) -> None:
    write_private(_file(home), msgspec.json.encode(access))
