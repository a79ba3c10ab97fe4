"""Trying the `notify` targets."""

import asyncio
from typing import Annotated

import typer
from msgspec import Struct

from ..host.home import Home
from ..host.notifications import Notification, send, urls_in
from ..schema.definitions import Notify
from ..schema.errors import DaybreakError, InvalidError, RefusedError
from ..schema.memory import ONLY
from ..schema.problems import suggest
from .options import current_home, remote_url
from .terminal import answer_table

notify = typer.Typer(
    no_args_is_help=True, help="Where alerts are sent.\n\nExample: `daybreak notify test`"
)


class Trial(Struct):
    target: str
    place: int  # of the URL in the target's secret
    ok: bool
    error: str | None = None


@notify.command()
def test(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A target; default: all.")
    ] = None,
) -> None:
    """Send a test notification from this master, with its secrets.

    Example: `daybreak notify test ops`
    """
    home = current_home()
    if remote_url() or not (home.identity_file.exists() and home.identity().master):
        raise RefusedError(
            "only a master has the targets and their secrets; give the command in its home, "
            "without DAYBREAK_URL"
        )
    targets = _targets(home)
    if not targets:
        raise RefusedError("there is no target; add one under `notify`, and run `daybreak apply`")
    if name and name not in targets:
        raise InvalidError(f"there is no target {name!r}; {suggest(name, targets)}")
    trials = asyncio.run(_try_all(home, {name: targets[name]} if name else targets))
    rows = ((it.target, it.place, "ok" if it.ok else "failed", it.error) for it in trials)
    answer_table(trials, "target url state error", rows, empty="")
    if not all(it.ok for it in trials):
        raise RefusedError("not every notification was sent")


def _targets(home: Home) -> dict[str, Notify]:
    from ..consumers.reader import open_reader_of, reading

    if not (store := open_reader_of(home)):
        return {}
    with reading(store):
        setup = store.memory("setup").setup.get(ONLY)
    return setup.notify if setup else {}


async def _try_all(home: Home, targets: dict[str, Notify]) -> list[Trial]:
    trials = await asyncio.gather(*(_try(home, name, it.secret) for name, it in targets.items()))
    return [trial for each in trials for trial in each]


async def _try(home: Home, name: str, secret: str) -> list[Trial]:
    body = f"This is a test from {home.identity().workstation}. Alerts for {name} will come here."
    try:
        urls = urls_in(home, secret)
    except DaybreakError as error:
        return [Trial(name, 1, False, str(error))]
    trials = []
    for place, url in enumerate(urls, 1):
        try:
            await send(url, Notification("daybreak: test", body, "info"))
        except DaybreakError as error:
            trials.append(Trial(name, place, False, str(error)))
        else:
            trials.append(Trial(name, place, True))
    return trials
