"""Where the home is, and its settings: `daybreak.toml`, overridden by `DAYBREAK_<KEY>`."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from ..schema.errors import InvalidError
from ..schema.urls import is_url
from .home import Home

# Every command calls `find_home`, so what only some calls need is imported where it is used.


class Settings(Struct, frozen=True, kw_only=True):
    broker_url: str | None = None  # your own RabbitMQ, in place of the private node
    broker_api_url: str | None = None  # its management API
    broker_ca: Path | None = None  # the authority that signed the broker's certificate
    rabbitmq_bin: Path | None = None  # the folder of the private node's rabbitmq-server
    gateway_port: int | None = None
    broker_port: int | None = None  # the private node's port for workstations
    listen: str | None = None  # opens the private node to other machines, under this name
    tls_cert: Path | None = None
    tls_key: Path | None = None
    gateway_listen: str | None = None  # opens the gateway to other machines, with TLS
    database_url: str | None = None
    takeover_seconds: float = 3.0  # how long the active master may be silent
    log_file_mb: int = 100
    log_files: int = 10
    checks: dict[str, str] = {}  # the watchdog's own commands, by name


def find_home(option: Path | None) -> Home:
    path = option or os.environ.get("DAYBREAK_HOME")
    if not path:
        import platformdirs

        path = platformdirs.user_state_path("daybreak")
    return Home(Path(path).expanduser().resolve())


def load_settings(home: Home) -> Settings:
    given = {key: (f"{home.settings}: {key}", value) for key, value in _read_file(home).items()}
    for key in _PARSERS:
        variable = f"DAYBREAK_{key.upper()}"
        if text := os.environ.get(variable):
            given[key] = variable, text
    values = {}
    for key, (place, value) in given.items():
        try:
            values[key] = _PARSERS[key](value, home)
        except ValueError as error:
            raise InvalidError(f"{place}: {error}") from None
    for key, needed in _NEEDS:
        if key in values and needed not in values:
            raise InvalidError(f"{given[key][0]}: set {needed} too, or remove this")
    if "tls_cert" in values and not values.keys() & {"listen", "gateway_listen"}:
        raise InvalidError(
            f"{given['tls_cert'][0]}: set listen too, or gateway_listen, or remove this"
        )
    for key in ("listen", "broker_port"):
        if key in values and "broker_url" in values:
            raise InvalidError(
                f"{given[key][0]}: this is for the private broker, which broker_url replaces; "
                "remove one of the two"
            )
    return Settings(**values)  # type: ignore[arg-type]


def database_url(home: Home) -> str | None:
    """The master's store, unless that is the SQLite file in the home."""
    backup = home.identity().backup
    url = load_settings(home).database_url or (backup.database_url if backup else None)
    if not url and home.on_postgresql.exists():
        raise InvalidError(
            f"this site's store is in PostgreSQL; set database_url in {home.settings}, "
            "or DAYBREAK_DATABASE_URL"
        )
    return url


def with_setting(home: Home, key: str, value: str | None) -> bytes:
    """The settings file with that one changed or removed, and the user's comments kept."""
    import json
    import tomllib

    wanted = {name: it for name, it in (_read_file(home) | {key: value}).items() if it is not None}
    text = home.settings.read_text("utf-8-sig") if home.settings.exists() else ""
    text = re.sub(rf"(?m)^[ \t]*{key}[ \t]*=.*\n?", "", text, count=1)
    text = f"{key} = {json.dumps(value, ensure_ascii=False)}\n{text}" if value else text
    with suppress(ValueError):
        if tomllib.loads(text) == wanted:
            return text.encode()
    raise InvalidError(f'{home.settings}: write {key} on one line, as {key} = "..."')


def _read_file(home: Home) -> dict[str, object]:
    if not home.settings.exists():
        return {}
    import difflib
    import tomllib

    try:
        table = tomllib.loads(home.settings.read_text("utf-8-sig"))
    except OSError as error:
        raise InvalidError(f"{home.settings}: {error.strerror}; make it readable") from None
    except UnicodeError:
        raise InvalidError(f"{home.settings} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InvalidError(f'{home.settings}: {error}; write lines like key = "value"') from None
    for key in table:
        if key not in _PARSERS:
            close = difflib.get_close_matches(key.lower(), _PARSERS, n=1)
            fix = f"did you mean {close[0]}?" if close else f"use one of {', '.join(_PARSERS)}"
            raise InvalidError(f"{home.settings}: unknown setting {key!r}; {fix}")
    return table


def _url(scheme: str, example: str) -> Callable[[object, Home], str]:
    def parse(value: object, home: Home) -> str:
        if is_url(str(value), scheme):
            return str(value)
        raise ValueError(f"write a URL like {example}, with special characters percent-encoded")

    return parse


def _port(value: object, home: Home) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", str(value)) or not 0 < int(str(value)) < 65536:
        raise ValueError(f"{value!r} is not a port; give a number from 1 to 65535")
    return int(str(value))


def _file(value: object, home: Home) -> Path:
    path = home.path / os.path.expanduser(str(value))
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise ValueError(f"cannot read {path}; name a PEM file, by its full path or from the home")
    return path


def _rabbitmq_bin(value: object, home: Home) -> Path:
    path = home.path / os.path.expanduser(str(value))
    if not os.access(path / "rabbitmq-server", os.X_OK):
        raise ValueError(f"{path} holds no rabbitmq-server; name the sbin folder of a RabbitMQ")
    return path


def _host(value: object, home: Home) -> str:
    import ipaddress

    if isinstance(value, str):
        try:
            if not ipaddress.ip_address(value).is_unspecified and "%" not in value:
                return value
        except ValueError:
            if re.fullmatch(r"([A-Za-z0-9-]{1,63}\.)*[A-Za-z][A-Za-z0-9-]{0,62}", value):
                return value
    raise ValueError(
        f"other machines cannot reach this one as {value!r}; give its host name or address, "
        "with no port (broker_port sets that)"
    )


def _database(value: object, home: Home) -> str:
    if not re.match(r"postgres(ql)?(\+psycopg)?://", str(value)):
        raise ValueError("write a URL like postgresql://user:password@host:5432/daybreak")
    return str(value)


def _number(kind: type[int | float], least: int, most: int) -> Callable[[object, Home], float]:
    def parse(value: object, home: Home) -> float:
        with suppress(ValueError):
            if least <= (number := kind(str(value))) <= most:
                return number
        raise ValueError(f"{value!r} is not a number from {least} to {most:,}")

    return parse


def _checks(value: object, home: Home) -> dict[str, str]:
    if not (isinstance(value, dict) and all(isinstance(each, str) for each in value.values())):
        raise ValueError('write a table [checks] with lines like nfs = "test -d /mnt/feeds/in"')
    return value


_PARSERS: dict[str, Callable[[object, Home], object]] = {
    "broker_url": _url("amqp", "amqp://user:password@host:5672/vhost"),
    "broker_api_url": _url("http", "https://host:15671"),
    "broker_ca": _file,
    "rabbitmq_bin": _rabbitmq_bin,
    "gateway_port": _port,
    "broker_port": _port,
    "listen": _host,
    "tls_cert": _file,
    "tls_key": _file,
    "gateway_listen": _host,
    "database_url": _database,
    "takeover_seconds": _number(float, 1, 600),
    "log_file_mb": _number(int, 1, 100_000),
    "log_files": _number(int, 1, 10_000),
    "checks": _checks,
}
_NEEDS = (
    ("broker_api_url", "broker_url"),
    ("tls_cert", "tls_key"),
    ("tls_key", "tls_cert"),
)
