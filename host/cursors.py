"""How far each reader of the events has come. A backup master's home is given copies."""

from contextlib import suppress

from .home import Home, write_private


def read_cursor(home: Home, name: str) -> int | None:
    with suppress(OSError, ValueError):
        return int((home.cursors / name).read_bytes())
    return None


def write_cursor(home: Home, name: str, number: int) -> None:
    home.cursors.mkdir(mode=0o700, exist_ok=True)
    write_private(home.cursors / name, str(number).encode())


def drop_cursor(home: Home, name: str) -> None:
    (home.cursors / name).unlink(missing_ok=True)


def read_cursors(home: Home) -> dict[str, int]:
    found = {path.name: read_cursor(home, path.name) for path in home.cursors.glob("[!.]*")}
    return {name: number for name, number in found.items() if number is not None}
