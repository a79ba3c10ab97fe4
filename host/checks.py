"""The user's own check commands. One fails if it exits with anything but 0, or hangs."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from typing import NoReturn

from .health import Problem
from .home import Home
from .secrets import list_secrets, read_secret

EVERY_SECONDS = 30.0
TIMEOUT_SECONDS = 20.0
_KEPT_BYTES = 128 * 1024  # more than the longest secret, so that each is masked whole
_SHOWN = 200


class Checks:
    def __init__(self, home: Home, commands: dict[str, str], reported: dict[str, str]) -> None:
        """What was `reported` before a restart stands until its command has run again."""
        self._home, self._commands = home, commands
        self._failing = {name: reported.get(f"check:{name}") for name in commands}

    def problems(self) -> list[Problem]:
        return [Problem(f"check:{name}", text) for name, text in self._failing.items() if text]

    async def run(self) -> None:
        await asyncio.gather(*map(self._repeat, self._commands))

    async def _repeat(self, name: str) -> NoReturn:
        while True:
            failure = await run_check(self._home, self._commands[name])
            self._failing[name] = failure and f"the check {name} fails; {failure}"
            await asyncio.sleep(EVERY_SECONDS)


async def run_check(home: Home, command: str) -> str | None:
    """Returns how it failed."""
    # The settings in the environment hold passwords.
    environment = {key: it for key, it in os.environ.items() if not key.startswith("DAYBREAK_")}
    loop = asyncio.get_running_loop()
    try:
        process, check = await loop.subprocess_shell(
            _Check,
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            cwd=home.path,
            env=environment | {"DAYBREAK_HOME": str(home.path)},
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        return f"it does not start: {error}"
    try:
        await asyncio.wait([check.exited], timeout=TIMEOUT_SECONDS)
        code = process.get_returncode()
        with suppress(OSError):
            os.killpg(process.get_pid(), signal.SIGKILL)  # with whatever it left behind
        await asyncio.wait([check.drained], timeout=1)
    finally:
        process.close()
    if code is None:
        return f"it did not end within {TIMEOUT_SECONDS:g} s"
    if code == 0:
        return None
    words = _first_line(home, bytes(check.output))
    return f"it exits with {code}" + (f": {words}" if words else "")


class _Check(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = loop.create_future()
        self.drained: asyncio.Future[None] = loop.create_future()
        self.output = bytearray()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        if isinstance(data, bytes) and len(self.output) < _KEPT_BYTES:
            self.output += data

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.drained.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)


def _first_line(home: Home, output: bytes) -> str:
    from .output import MASK  # with much else, which a watchdog seldom needs

    secrets = (read_secret(home, name).strip() for name in list_secrets(home))
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        output = output.replace(secret, MASK)
    return output.decode(errors="replace").strip().partition("\n")[0].strip()[:_SHOWN]
