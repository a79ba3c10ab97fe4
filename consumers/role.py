"""The entry of every supervised process: `python -P -m daybreak.consumers.<role> HOME [NAME]`."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from loguru import logger

from ..host.home import Home
from ..host.logs import diagnostics_file, start_diagnostics
from ..host.pulse import Pulse, label
from ..schema.errors import DaybreakError


def run_role(role: str, main: Callable[[Home, Pulse, str], Awaitable[None]]) -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(f"The {role} takes HOME [NAME], and is started by `daybreak up`.")
    home = Home(Path(sys.argv[1]))
    name = sys.argv[2] if len(sys.argv) == 3 else ""
    start_diagnostics(home, label(role, name))
    pulse = Pulse(home, role, name)
    pulse.beat("starting")
    logger.info("started")

    async def run() -> None:
        await main(home, pulse, name)

    try:
        asyncio.run(run())
    except Exception as error:
        # The supervisor reads standard error, and passes it on to `up` and to the event log.
        sys.exit(_report(error, diagnostics_file(home, label(role, name))))


def _report(error: Exception, diagnostics: Path) -> str:
    cause = error
    while isinstance(cause, ExceptionGroup):
        cause = cause.exceptions[0]
    if isinstance(cause, DaybreakError):
        logger.error("{}", cause)
        return str(cause)
    logger.opt(exception=error).critical("crashed")
    # Only the first line: a database error goes on to quote its statement and values.
    summary = str(cause).partition("\n")[0]
    return f"{type(cause).__name__}: {summary} (see {diagnostics})"
