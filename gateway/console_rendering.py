"""The console's templates and files, and how values read on a page."""

import re
from datetime import date, datetime
from hashlib import blake2b
from importlib.resources import files
from typing import Any
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.responses import Response

from ..host.output import CHUNK_BYTES
from ..plan import words
from ..plan.times import add_days
from ..schema.console import PAGE_ROWS, Timeline
from ..schema.runs import RunId
from ..schema.views import RunView, TransferView, timestamp
from . import console_drawing as drawing

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_MENTION = re.compile(
    r"(?P<run>(?<![\w.-])[\w.-]{1,200}/[\w-]{1,200}@\d{4}-\d\d-\d\d(?::\d+)?)"
    r"|(?P<time>\d{4}-\d\d-\d\dT[\d:.]{12}[+-]\d\d:\d\d)"
    r"|`(?P<code>[^`]{1,200})`",
    re.ASCII,
)


class Renderer:
    def __init__(self) -> None:
        self._templates = templates = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters |= {
            "clock": _clock,
            "prose": _prose,
            "short": _short,
            "duration": _duration,
            "took": _took,
            "size": words.size,
            "counted": words.count,
            "number": "{:,}".format,
            "long_day": _long_day,
            "add_days": add_days,
            "run_id": RunId.parse,
            "lay_out": drawing.lay_out,
            "axis": _axis,
            "moment": _moment,
        }
        templates.globals |= {
            "PAGE_ROWS": PAGE_ROWS,
            "CHUNK_BYTES": CHUNK_BYTES,
            "BOX": (drawing.WIDTH, drawing.HEIGHT),
        }
        self._files = {
            each.name: (data := each.read_bytes(), f'"{blake2b(data, digest_size=8).hexdigest()}"')
            for each in files(__package__).joinpath("static").iterdir()
        }

    def html(self, name: str, values: dict[str, Any]) -> bytes:
        return self._templates.get_template(f"{name}.html").render(values).encode(errors="replace")

    def page(self, name: str, values: dict[str, Any], status: int = 200) -> Response:
        return Response(self.html(name, values), status, media_type="text/html")

    def static(self, name: str, known: str | None) -> Response:
        if name not in self._files:
            raise HTTPException(404)
        data, tag = self._files[name]
        headers = {"ETag": tag, "Cache-Control": "no-cache"}
        if known == tag:
            return Response(None, 304, headers)
        return Response(data, 200, headers, _TYPES.get(name.rpartition(".")[2]))


def _zone(context: Context) -> ZoneInfo:
    site = context.get("site")
    return ZoneInfo((site and site.timezone) or "UTC")


@pass_context
def _moment(context: Context, instant: float) -> str:
    return timestamp(instant, _zone(context))


@pass_context
def _clock(context: Context, text: str | None, seconds: bool = True) -> Markup:
    """The time of day in the site's zone, with the date unless that is today's."""
    if not text:
        return Markup()
    moment, today = datetime.fromisoformat(text), datetime.now(_zone(context))
    moment = moment.astimezone(today.tzinfo)
    year = f" {moment.year}" if moment.year != today.year else ""
    day = "" if moment.date() == today.date() else f"{moment.day} {moment:%b}{year}, "
    shown = day + moment.strftime("%H:%M:%S" if seconds else "%H:%M")
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(text, shown)


@pass_context
def _short(context: Context, run_id: str) -> str:
    """Without its day, if that is the current one."""
    site = context.get("site")
    return run_id.replace(f"@{site.day}", "") if site else run_id


@pass_context
def _prose(context: Context, text: str) -> Markup:
    """A message, in which runs become links and times are short. All else stays text."""
    parts, end = [], 0
    for found in _MENTION.finditer(text):
        if run := found["run"]:
            link = context["ask"].url(run=run, tab=None, attempt=None)
            part = Markup('<a href="{}">{}</a>').format(link, _short(context, run))
        elif found["code"]:
            part = Markup("<code>{}</code>").format(found["code"])
        else:
            try:
                part = _clock(context, found["time"])
            except ValueError, OverflowError:  # a job's own words, which only look like a time
                continue
        parts += [text[end : found.start()], part]
        end = found.end()
    return Markup().join([*parts, text[end:]])


@pass_context
def _axis(context: Context, timeline: Timeline, window: int | None) -> drawing.Axis:
    return drawing.Axis(timeline, _zone(context), window)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.1f}s" if seconds < 9.95 else words.duration(round(seconds))


def _took(it: RunView | TransferView) -> float | None:
    if not (it.started and it.ended):
        return None
    seconds = (
        datetime.fromisoformat(it.ended) - datetime.fromisoformat(it.started)
    ).total_seconds()
    return max(0, seconds)


def _long_day(day: str) -> str:
    when = date.fromisoformat(day)
    return f"{when:%A} {when.day} {when:%B %Y}"
