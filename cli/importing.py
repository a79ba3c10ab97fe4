"""`import`: other schedulers' definitions as ours."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from ..schema.errors import InvalidError
from ..schema.scalars import parse_name, parse_time, parse_zone
from .options import given
from .terminal import answer, ask, count, say

SHOWN = 30  # lines of each list; the report's file has them all


def import_(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="The exports that make up one site.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write definitions to.")],
    system: Annotated[
        bool, typer.Option("--system", help="The crontabs have a column for the user.")
    ] = False,
    workstation: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where jobs run that name no host.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose crontabs these are.")
    ] = None,
    encoding: Annotated[
        str, typer.Option(metavar="NAME", help="Of composer text and crontabs.")
    ] = "utf-8",
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The old system's time zone.")
    ] = None,
    new_day: Annotated[
        str, typer.Option(metavar="HH:MM", help="When the old system's day begins.")
    ] = "00:00",
    zone: Annotated[
        list[str] | None,
        typer.Option(metavar="CODE=ZONE", help="What a zone's code means: CET=Europe/Paris."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Replace earlier output.")] = False,
) -> None:
    """Convert Control-M XML or JSON, HWA composer text or crontabs. No server is needed.

    Example: `daybreak import jobs.xml calendars.xml --out site`
    """
    import tzlocal

    from ..importers.converting import convert
    from ..importers.draft import Options
    from ..importers.output import REPORT_FILE, survey, write_files
    from ..importers.report import report

    options = Options(
        system=system,
        workstation=workstation and _option("--workstation", parse_name, workstation),
        user=user,
        encoding=encoding,
        timezone=timezone and _option("--timezone", parse_zone, timezone),
        new_day=_option("--new-day", parse_time, new_day),
        zones={
            code.upper(): _option("--zone", parse_zone, name)
            for code, _, name in (each.partition("=") for each in zone or ())
        },
    )
    if options.new_day.days:
        raise InvalidError("--new-day is a time on the clock; write it like 07:00")
    draft, texts, definitions = convert(files, options)
    result = report(draft, definitions, tzlocal.get_localzone_name() or "UTC")
    texts[REPORT_FILE] = "".join(f"{line}\n" for line in result.lines())
    doomed, others = survey(out, list(texts))
    if doomed and not (yes or given.yes):
        ask(f"Replace or remove {count(len(doomed), 'file')} in {out}?", list(map(str, doomed)))
    write_files(out, texts, doomed)
    answer(result, result.lines(SHOWN))
    say(f"wrote {count(len(draft.streams), 'stream')} to {out}; the report is {out / REPORT_FILE}")
    if others:
        say(f"{out} holds other definitions too, such as {others[0]}; run `daybreak check {out}`")


def _option[T](name: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise InvalidError(f"{name}: {error}") from None
