"""Importing: the share of a folder of samples that converts whole, and 100,000 jobs.

    python benchmarks/importing.py [FOLDER] [--jobs N]

No command in a sample is run. A crontab with `.system.` in its name has a column for the user.
If the folder has a SOURCES.tsv with the columns `file` and `jobs`, the counts are compared.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from daybreak.importers.converting import convert
from daybreak.importers.draft import NOT_EXPORTED, Options
from daybreak.importers.report import gaps_by_source_job
from daybreak.schema.problems import DefinitionsError

IN_A_STREAM = 50
MONTHS = " ".join(f'{m}="1"' for m in "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split())  # noqa: SIM905


def samples(folder: Path) -> None:
    expected = {}
    if (index := folder / "SOURCES.tsv").exists():
        rows = csv.DictReader(index.read_text().splitlines(), delimiter="\t")
        expected = {folder / row["file"]: int(row["jobs"]) for row in rows}
    totals, causes = Counter(), Counter()
    for path in expected or sorted(each for each in folder.rglob("*") if each.is_file()):
        name = path.relative_to(folder)
        try:
            draft = convert([path], Options(system=".system." in path.name)).draft
        except DefinitionsError as error:
            print(f"{name}: refused at line {error.problems[0].line}: {error.problems[0].message}")
            continue
        jobs = gaps_by_source_job(draft)
        counts = Counter(jobs=len(jobs), missing=expected.get(path, len(jobs)) - len(jobs))
        for job, gaps in jobs.items():
            gaps = [gap for gap in gaps if not gap.endswith(NOT_EXPORTED)]
            if job.is_command:
                counts.update(blank=job.is_blank, commands=not job.is_blank, whole=not gaps)
                causes.update(gaps[:1])
        totals.update(counts)
        print(f"{name}: {len(jobs)} jobs, {counts['whole']} of {counts['commands']} commands whole")
    for cause, count in causes.most_common():
        print(f"{count:5} {cause}")
    whole, commands, blank = totals["whole"], totals["commands"], totals["blank"]
    print(f"jobs imported: {totals['jobs']}, missing: {totals['missing']}, target 0")
    print(f"commands whole: {whole} of {commands}, {whole / max(commands, 1):.1%}, target 90%")
    print(
        f"with the {blank} whose command is not in the file: {whole / max(commands + blank, 1):.1%}"
    )


def controlm_xml(streams: int) -> str:
    def job(s: int, n: int) -> str:
        wait = f'<INCOND NAME="S{s}-{n - 1}-OK" ODATE="ODAT" AND_OR="A"/>' if n else ""
        return (
            f'<JOB JOBISN="{n}" APPLICATION="APP" SUB_APPLICATION="SUB" JOBNAME="JOB_{s}_{n}" '
            f'DESCRIPTION="Step {n} of batch {s}" CREATED_BY="em" RUN_AS="batch" CRITICAL="0" '
            f'TASKTYPE="Command" CYCLIC="0" NODEID="host{s % 200}" INTERVAL="00001M" CONFIRM="0" '
            f'CMDLINE="/opt/batch/step{n}.sh {s} %%ODATE" RETRO="0" MAXWAIT="3" MAXRERUN="0" '
            f'AUTOARCH="1" MAXDAYS="0" MAXRUNS="0" WEEKDAYS="1,2,3,4,5" {MONTHS} DAYS_AND_OR="O" '
            f'SHIFT="Ignore Job" SHIFTNUM="+00" SYSDB="1" IND_CYCLIC="S" CREATION_USER="em" '
            f'CREATION_DATE="20200101" APPL_TYPE="OS" MULTY_AGENT="N" PARENT_FOLDER="S{s}">'
            f'{wait}<OUTCOND NAME="S{s}-{n}-OK" ODATE="ODAT" SIGN="+"/></JOB>\n'
        )

    folders = (
        f'<FOLDER FOLDER_NAME="S{s}" FOLDER_ORDER_METHOD="SYSTEM">\n'
        f"{''.join(job(s, n) for n in range(IN_A_STREAM))}</FOLDER>\n"
        for s in range(streams)
    )
    return f"<DEFTABLE>\n{''.join(folders)}</DEFTABLE>\n"


def controlm_json(streams: int) -> str:
    def job(s: int, n: int) -> dict:
        return {
            "Type": "Job:Command",
            "Command": f"/opt/batch/step{n}.sh {s} %%ODATE",
            "Description": f"Step {n} of batch {s}",
            "Host": f"host{s % 200}",
            "RunAs": "batch",
            "When": {"WeekDays": ["MON", "FRI"], "MonthDays": ["NONE"], "DaysRelation": "OR"},
            "add": {"Type": "AddEvents", "Events": [{"Event": f"S{s}-{n}"}]},
            "wait": {"Type": "WaitForEvents", "Events": [{"Event": f"S{s}-{n - 1}"}][:n]},
        }

    folders = {
        f"S{s}": {"Type": "Folder"} | {f"JOB_{s}_{n}": job(s, n) for n in range(IN_A_STREAM)}
        for s in range(streams)
    }
    return json.dumps(folders, indent=2)


def composer(streams: int) -> str:
    def job(s: int, n: int) -> str:
        return (
            f'HOST{s % 200}#JOB_{n}\n DOCOMMAND "/opt/batch/step{n}.sh {s}"\n STREAMLOGON batch\n'
            f' DESCRIPTION "Step {n} of batch {s}"\n TASKTYPE UNIX\n RECOVERY STOP\n'
        ) + (f" FOLLOWS JOB_{n - 1}\n" if n else "")

    return "".join(
        f'SCHEDULE HOST#S{s}\nON RUNCYCLE R "FREQ=WEEKLY;BYDAY=MO,FR"\nAT 0600\n'
        + (f"FOLLOWS HOST#S{s - 1}.@\n" if s % 10 else "")
        + f":\n{''.join(job(s, n) for n in range(IN_A_STREAM))}END\n"
        for s in range(streams)
    )


def crontab(streams: int) -> str:
    jobs = range(streams * IN_A_STREAM)
    return "".join(f"{n % 60} {n % 24} * * 1-5 /opt/batch/step{n}.sh\n" for n in jobs)


def large(jobs: int) -> None:
    for make in (controlm_xml, controlm_json, composer, crontab):
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "export")).write_text(make(jobs // IN_A_STREAM))
            daybreak = [sys.executable, "-P", "-c", "from daybreak.cli.main import main; main()"]
            began = time.monotonic()
            command = [*daybreak, "import", source, "--out", Path(folder, "site")]
            child = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            output = child.stdout.read()
            usage = os.wait4(child.pid, 0)[2]
            assert f"{jobs:,} of {jobs:,} jobs converted whole" in output, output
            print(
                f"{make.__name__}, {jobs:,} jobs: {time.monotonic() - began:.1f} s "
                f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
                f"{usage.ru_maxrss / 1024:.0f} MiB; target for 100,000: 30 s, 1 GB"
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, help="a folder of exports")
    parser.add_argument(
        "--jobs", type=int, default=100_000, help="a multiple of 50; 0 leaves this out"
    )
    arguments = parser.parse_args()
    if arguments.folder:
        samples(arguments.folder)
    if arguments.jobs:
        large(arguments.jobs)


if __name__ == "__main__":
    main()
