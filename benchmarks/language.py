"""How long `check` and `forecast` take for a large site, through the command line."""

import json
import resource
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from figures import report

CHECK_TARGET_SECONDS = 6
FORECAST_TARGET_SECONDS = 5
ROUNDS = 3


def site(streams: int, jobs: int) -> str:
    """Daily streams, each a chain of jobs whose first starts at a minute of its own."""
    lines = ["site: {timezone: America/New_York}", "streams:"]
    for stream in range(streams):
        lines += [f"  s{stream}:", "    schedule: daily", "    jobs:"]
        for job in range(jobs):
            start = f"after: [j{job - 1}]" if job else f'at: "{stream // 60 % 24}:{stream % 60:02}"'
            lines.append(f"      j{job}: {{run: ./step.sh {stream} {job}, {start}}}")
    return "\n".join(lines)


def measure(folder: Path, *arguments: str) -> tuple[float, bytes]:
    """The median round's seconds of CPU, and the command's JSON."""
    command = [str(Path(sys.executable).with_name("daybreak")), *arguments]
    output = folder / "output.json"
    rounds = []
    for _ in range(ROUNDS):
        with output.open("wb") as file:
            cpu = _cpu_of_children()
            subprocess.run([*command, "--json", "--home", folder / "home"], stdout=file, check=True)
            rounds.append(_cpu_of_children() - cpu)
    return median(rounds), output.read_bytes()


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        defs = folder / "site.yaml"

        defs.write_text(site(streams=1000, jobs=100))
        cpu, output = measure(folder, "check", str(defs))
        report(
            f"check of {json.loads(output)['jobs']:,} jobs", cpu, "s of CPU", CHECK_TARGET_SECONDS
        )

        defs.write_text(site(streams=1000, jobs=3))
        year = "--from", "2027-01-01", "--to", "2027-12-31"
        cpu, output = measure(folder, "forecast", str(defs), *year)
        what = f"a year's forecast for 1,000 streams ({output.count(b'"job":'):,} runs)"
        report(what, cpu, "s of CPU", FORECAST_TARGET_SECONDS)


if __name__ == "__main__":
    main()
