"""Several files of any of the formats, as one site."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..schema.definitions import Definitions, TimeOfDay
from ..schema.reading import _collector_paused
from .composer import convert_composer
from .composer_syntax import Database, parse_composer
from .controlm import convert_controlm
from .controlm_items import Item
from .controlm_json import parse_json
from .controlm_xml import parse_xml
from .crontab import read_crontab
from .draft import Draft, Options, broken
from .finishing import finish
from .sources import FORMATS, read_source


class Converted(NamedTuple):
    draft: Draft
    files: dict[str, str]  # by their paths in the output folder
    definitions: Definitions


def convert(paths: Sequence[Path], options: Options) -> Converted:
    with _collector_paused():
        draft = _draft(paths, options)
        return Converted(draft, *finish(draft))


def _draft(paths: Sequence[Path], options: Options) -> Draft:
    draft, database = Draft(options), Database()
    items: list[Item] = []
    formats = set()
    for path in {path.resolve(): path for path in paths}.values():
        source = read_source(path, options.encoding)
        formats.add(source.format)
        match source.format:
            case "Control-M XML":
                items += parse_xml(source.file, source.data)
            case "Control-M JSON":
                items += parse_json(source.file, source.data)
            case "composer":
                parse_composer(source.file, source.text, database)
            case "crontab":
                read_crontab(source.file, source.text, draft)
            case "empty":
                draft.note(f"{source.file} defines nothing")
        del source
    if formats == {"empty"}:
        raise broken(str(paths[0]), 1, f"this defines nothing; give {FORMATS}")
    convert_composer(database, draft)
    convert_controlm(items, draft)
    if options.new_day == TimeOfDay(0) and formats - {"crontab", "empty"}:
        draft.note("the day begins at 00:00; if the old system's did not, import with --new-day")
    if options.timezone is None:
        draft.note("times are in the master's zone; --timezone names another")
    return draft
