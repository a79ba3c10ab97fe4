"""Jobs' output files: reading with secrets masked, searching and purging."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ..schema.envelopes import ReadAttempt
from ..schema.runs import Order
from ..schema.views import Output
from .attempts import attempt_path, open_appending
from .home import Home, write_private

CHUNK_BYTES = 256 * 1024
_LEAST_TAIL_BYTES = 16 * 1024
MASK = b"***"
SEARCH_CHARACTERS = 1024 * 1024
LONGEST_MATCH = 64 * 1024  # a longer match may be missed where two pieces of the search meet


def keep_masks(output: str, secrets: list[bytes]) -> None:
    """Keep the values that an attempt was given beside its output, for a secret may change."""
    write_private(_masks_path(output), msgspec.msgpack.encode(secrets))


def append_note(home: Home, run_id: str, attempt: int, note: str) -> None:
    write_output(home, run_id, attempt, f"daybreak: {note}\n".encode(errors="replace"))


def write_output(home: Home, run_id: str, attempt: int, data: bytes) -> None:
    with open(open_appending(attempt_path(home.output, run_id, attempt)), "wb") as file:
        file.truncate(0)  # an agent that died before its commit is told again
        file.write(data)


def read_output(
    home: Home, run_id: str, attempt: int, offset: int, *, ended: bool
) -> tuple[bytes, int, bool]:
    """The masked output from `offset`, the offset to go on from, and whether more is there now."""
    path = attempt_path(home.output, run_id, attempt)
    try:
        with open(path, "rb") as file:
            # The size first: the masks are written before the first byte of output.
            size = os.fstat(file.fileno()).st_size
            if offset >= size:
                return b"", offset, False
            secrets = _read_masks(path)
            margin = max(map(len, secrets), default=0)
            base = file.seek(max(0, offset - margin))
            window = file.read(min(size, offset + CHUNK_BYTES + margin) - base)
    except FileNotFoundError:
        return b"", offset, False
    readable = len(window)
    if not ended and base + readable == size:
        readable = min((_unfinished(window, secret) for secret in secrets), default=readable)
    start = offset - base
    stop = max(start, min(readable, start + CHUNK_BYTES))
    more = start + CHUNK_BYTES == stop and base + stop < size
    return b"".join(_masked(window, secrets, start, stop)), base + stop, more


def read_attempt(home: Home, request: ReadAttempt) -> Output:
    run, attempt, ended = request.run, request.attempt, request.ended
    start = _tail(attempt_path(home.output, run, attempt)) if request.tail else request.offset
    data, offset, more = read_output(home, run, attempt, start, ended=ended)
    return Output(run, attempt, data, offset, more, ended, start)


def _tail(path: str) -> int:
    """At the start of a chunk, so that reads of the earlier chunks meet it exactly."""
    try:
        return max(0, os.stat(path).st_size - _LEAST_TAIL_BYTES) // CHUNK_BYTES * CHUNK_BYTES
    except FileNotFoundError:
        return 0


def _masks_path(output: str) -> Path:
    return Path(f"{output}.masks")


def _read_masks(output: str) -> set[bytes]:
    try:
        secrets = msgspec.msgpack.decode(_masks_path(output).read_bytes(), type=list[bytes])
    except FileNotFoundError:
        return set()
    # The shell drops the white space around a value that is not quoted.
    return {secret.strip() or secret for secret in secrets}


def _unfinished(window: bytes, secret: bytes) -> int:
    """Where the window ends in what may yet become the secret; its length if it does not."""
    at = window.find(secret[:1], max(0, len(window) - len(secret) + 1))
    while at >= 0 and not secret.startswith(window[at:]):
        at = window.find(secret[:1], at + 1)
    return at if at >= 0 else len(window)


def _masked(window: bytes, secrets: set[bytes], start: int, stop: int) -> Iterator[bytes]:
    """Secrets that overlap share one mask, which belongs to the read that holds their start."""
    position = start
    for first, last in sorted(span for secret in secrets for span in _spans(window, secret)):
        if first >= stop:
            break
        if first >= position:
            yield window[position:first]
            yield MASK
        position = max(position, last)
    yield window[position:stop]


def _spans(window: bytes, secret: bytes) -> Iterator[tuple[int, int]]:
    at = -1
    while (at := window.find(secret, at + 1)) >= 0:
        yield at, at + len(secret)


def output_patterns(order: Order) -> dict[int, str]:
    """What its rules look for, by their positions."""
    rules = enumerate(order.spec.rules)
    return {n: rule.when.output for n, rule in rules if rule.when.output is not None}


def search_output(
    home: Home, run_id: str, attempt: int, patterns: dict[int, str]
) -> tuple[int, ...]:
    """The keys of the patterns that the output holds. Blocks, for a time linear in its size."""
    import re2  # type: ignore[import-untyped]

    missing = {key: re2.compile(f"(?m){pattern}") for key, pattern in patterns.items()}
    for window, start, stop in _windows(attempt_path(home.output, run_id, attempt)):
        missing = {key: it for key, it in missing.items() if not it.search(window, start, stop)}
        if not missing:
            break
    return tuple(key for key in patterns if key not in missing)


def _windows(path: str) -> Iterator[tuple[str, int, int]]:
    """Overlapping pieces, each with the range to search.

    One character stays outside the range at each cut, so that ^, $ and \\b do not match there.
    """
    with open(path, encoding="utf-8", errors="replace") as file:
        left = os.fstat(file.fileno()).st_size  # something in the background may write for ever
        tail = ""
        while True:
            piece = file.read(SEARCH_CHARACTERS)
            left -= len(piece)
            last = len(piece) < SEARCH_CHARACTERS or left < 0
            window = tail + piece
            yield window, 1 if tail else 0, len(window) - (0 if last else 1)
            if last:
                return
            tail = window[-LONGEST_MATCH - 2 :]


def purge_output(home: Home, *, output_before: str, attempts_before: str, keep: set[str]) -> None:
    """Remove the output and the markers of earlier days, except the days in `keep`. Blocks."""
    for folder, before in ((home.output, output_before), (home.attempts, attempts_before)):
        for day in folder.glob("????-??-??"):
            if day.name < before and day.name not in keep:
                shutil.rmtree(day, ignore_errors=True)  # what stays is tried again the next day
