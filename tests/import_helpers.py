"""Importing text in a test, and asking the result for its forecast."""

from datetime import date
from pathlib import Path

import yaml

from daybreak.importers.converting import convert
from daybreak.importers.draft import Options
from daybreak.importers.report import report
from daybreak.plan.forecast import forecast
from daybreak.plan.ordering import Planner

FIXTURES = Path(__file__).parent / "imports"


class Imported:
    def __init__(self, folder, *sources, **options):
        """A source is a path, text or bytes."""
        paths = []
        for n, source in enumerate(sources):
            paths.append(source if isinstance(source, Path) else folder / f"source{n}")
            if not isinstance(source, Path):
                paths[-1].write_bytes(source.encode() if isinstance(source, str) else source)
        options = Options(**{"timezone": "UTC"} | options)
        self.draft, self.files, self.definitions = convert(paths, options)
        self.report = report(self.draft, self.definitions, "UTC")
        self.gaps = [(each.job, each.what) for each in self.report.unconverted]
        self.site = yaml.safe_load(self.files["site.yaml"])

    def job(self, name):
        """Its keys as any YAML reader sees them, with its stream's defaults."""
        stream, job = name.split("/")
        keys = yaml.safe_load(self.files[f"streams/{stream}.yaml"])["streams"][stream]
        return keys.get("defaults", {}) | keys["jobs"][job]

    def rows(self, name, first="2027-03-01", last="2027-03-31"):
        rows = forecast(Planner(self.definitions, 1), *map(date.fromisoformat, (first, last)))
        return [row for row in rows if f"{row.stream}/{row.job}" == name]

    def days(self, name):
        """Its days in March 2027, which begins on a Monday."""
        return [int(row.day[-2:]) for row in self.rows(name)]

    def starts(self, name, day):
        return [start[5:16] for row in self.rows(name, day, day) for start in row.starts]

    def after(self, name, day):
        return sorted(run for row in self.rows(name, day, day) for run in row.after)
