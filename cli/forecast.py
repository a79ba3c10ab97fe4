"""`forecast`: what would be ordered, as a list or as months."""

import calendar
import sys
import time
from collections import Counter
from datetime import date, timedelta
from typing import Annotated

import typer
from msgspec.structs import replace

from ..plan import forecast as forecasting
from ..plan.forecast import ForecastRow
from ..plan.ordering import Planner
from ..schema.definitions import Definitions
from ..schema.errors import DaybreakError
from ..schema.requests import GetStatistics
from .checking import load
from .client import Client
from .options import Defs, current_home, day_option, given
from .terminal import answer_table, console, count, moment, say, some

STATISTICS_SECONDS = 2.0
LISTED_DAYS = 7


def forecast(
    defs: Defs,
    first: Annotated[date | None, day_option("--from", help="Default: today.")] = None,
    last: Annotated[date | None, day_option("--to", help="Default: the first day.")] = None,
    stream: Annotated[
        str | None, typer.Option(help="Only this stream, and why it is absent on other days.")
    ] = None,
    as_list: Annotated[
        bool, typer.Option("--list", help="A list, where a terminal would get months.")
    ] = False,
) -> None:
    """Show what would be ordered. No server is needed; one that answers adds estimated ends.

    On a terminal, more than a week is drawn as months.

    Example: `daybreak forecast site/ --from 2027-03-01 --to 2027-03-31 --stream payroll`
    """
    planner = Planner(_with_timezone(load(defs)), 0)
    if stream is not None:
        planner.stream(stream)  # refuses an unknown name before the long work
    first = first or date.fromisoformat(planner.clock.day_at(time.time()))
    last = last or first
    as_months = sys.stdout.isatty() and (last - first).days >= LISTED_DAYS
    as_months = as_months and not (as_list or given.json)
    durations = None if as_months else _statistics()
    rows = forecasting.forecast(planner, first, last, durations)
    rows = [row for row in rows if stream in (None, row.stream)]
    if as_months:
        _show_months(rows, first, last)
    else:
        _show_list(rows, estimated=durations is not None)
    if stream is not None:
        days = (str(first + timedelta(n)) for n in range((last - first).days + 1))
        reasons = (forecasting.absence(planner, stream, day) for day in days)
        for reason in filter(None, dict.fromkeys(reasons)):
            say(reason)


def _with_timezone(definitions: Definitions) -> Definitions:
    if definitions.site.timezone:
        return definitions
    home = current_home()
    if home.identity_file.exists():
        timezone = home.identity().timezone
    else:
        import tzlocal

        timezone = tzlocal.get_localzone_name() or "UTC"
    return replace(definitions, site=replace(definitions.site, timezone=timezone))


def _statistics() -> dict[str, float] | None:
    try:
        found = Client().get(
            "statistics", GetStatistics(), dict[str, float], within=STATISTICS_SECONDS
        )
    except DaybreakError:
        return None
    return found or None


def _show_list(rows: list[ForecastRow], *, estimated: bool) -> None:
    def cells(row: ForecastRow) -> tuple[str | None, ...]:
        after = [target.replace(f"@{row.day}", "") for target in row.after]
        ends = (moment(row.estimated_end, row.day),) * estimated
        name = f"{row.stream}/{row.job}"
        return row.day, name, row.workstation, _starts(row), *ends, ", ".join(some(after))

    columns = f"day job workstation starts {'ends' * estimated} after"
    answer_table(rows, columns, map(cells, rows), empty="nothing would be ordered")


def _starts(row: ForecastRow) -> str:
    if len(row.starts) <= 3:
        return ", ".join(str(moment(start, row.day)) for start in row.starts)
    first, last = moment(row.starts[0], row.day), moment(row.starts[-1], row.day)
    return f"{first} to {last} ({count(len(row.starts), 'start')})"


def _show_months(rows: list[ForecastRow], first: date, last: date) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    jobs = Counter(row.day for row in rows)

    def cell(day: date, month: int) -> Text:
        if day.month != month:
            return Text()
        if not first <= day <= last:
            return Text(str(day.day), "dim")
        due = jobs[str(day)]
        ordered = (count(due, "job"), "green") if due else ("-", "dim")
        return Text.assemble((f"{day.day}\n", "bold"), ordered)

    for index in range(first.year * 12 + first.month - 1, last.year * 12 + last.month):
        year, month = index // 12, index % 12 + 1
        title = f"{calendar.month_name[month]} {year}"
        table = Table(*calendar.day_abbr, title=title, box=box.SQUARE, show_lines=True)
        for week in calendar.Calendar().monthdatescalendar(year, month):
            table.add_row(*(cell(day, month) for day in week))
        console().print(table)
    say("add --list for each job with its starts and predecessors")
