"""Keeps a small site's stores in today's format. Run it once for each format that is released."""

import sys
from compression import zstd
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from simulation.example import Example

from daybreak.schema import requests as r
from daybreak.store.database import REVISION

JOBS = """
extract: {run: x, at: '01:00', sets: extracted, needs: {db: 1}}
check: {run: x, after: extract, confirm: true, late: {end: '03:00'}}
load: {run: x, after: check}
report: {run: x, at: '22:00', env: {DAY: '{{day}}'}}
"""

if __name__ == "__main__":
    site = Example(JOBS, rest="resources: {db: 1}")
    site.until("04:00").steer("hold", "report", reason="the printer is away")
    site.do(r.SetUser(name="ada", verb="add", roles=["viewer"]))
    site.until("2027-03-02 00:30")
    (folder := Path(__file__).with_name(REVISION)).mkdir()
    for name, host in (("master", "@master"), ("agent", "main")):
        image = site.world.hosts[host].disk.copy()
        (folder / f"{name}.db.zst").write_bytes(zstd.compress(image, level=19))
