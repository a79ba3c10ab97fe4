"""A process's own diagnostics. They go straight to a file, whatever else is broken."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from loguru import logger

from .home import Home

if TYPE_CHECKING:
    from loguru import Record

_FORMAT = "{time:YYYY-MM-DDTHH:mm:ss.SSSZ} {level} {message}"
# These report each failed connection several times over, with tracebacks. The role that
# reconnects says it once.
_RECONNECT_NOISE = ("pika.adapters", "pika.connection", "pika.channel")


def diagnostics_file(home: Home, name: str) -> Path:
    return home.logs / f"{name}.log"


def literal_path(path: Path) -> str:
    """loguru reads a path as a format string."""
    return str(path).replace("{", "{{").replace("}", "}}")


def start_diagnostics(home: Home, name: str) -> None:
    logger.remove()
    # Users' text gets into messages, and must not pass for a line of its own.
    logger.configure(patcher=_indent)
    logger.add(
        literal_path(diagnostics_file(home, name)),
        level="INFO",
        format=_FORMAT,
        # The event log has a sink of its own, for the records bound with `event`.
        filter=lambda record: "event" not in record["extra"],
        rotation="5 MB",
        retention=3,
        backtrace=False,
        diagnose=False,  # it would print the values of variables, secrets among them
        delay=True,  # so that a full disk costs a line, not the process
        encoding="utf-8",
        errors="backslashreplace",
    )
    logging.basicConfig(handlers=[_Forward()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for noisy in _RECONNECT_NOISE:
        logging.getLogger(noisy).setLevel(logging.CRITICAL)


def _indent(record: Record) -> None:
    if "event" not in record["extra"]:
        record["message"] = "\n  ".join(record["message"].splitlines())


class _Forward(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)

    def emit(self, record: logging.LogRecord) -> None:
        level = "ERROR" if record.levelno >= logging.ERROR else "WARNING"
        logger.opt(exception=record.exc_info).log(level, "{}: {}", record.name, record.getMessage())
