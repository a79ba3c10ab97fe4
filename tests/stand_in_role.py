"""Takes the place of a role under the supervisor. A file `<role>.script` tells it what to do."""

import asyncio
import subprocess
import sys
import time

from daybreak.consumers.role import run_role
from daybreak.schema.errors import RefusedError

ROLE = sys.orig_argv[3].split(".")[-1].replace("server", "gateway")


async def main(home, pulse, name):
    file = home.path / f"{ROLE}.script"
    script = file.read_text() if file.exists() else ""
    if script == "refuse":
        raise RefusedError("port 80 is taken; set gateway_port")
    if script == "start a job":
        job = subprocess.Popen(["sleep", "120"], process_group=0)
        (home.path / "job.pid").write_text(str(job.pid))
    if script == "hang":
        file.unlink()
        time.sleep(120)
    while True:
        pulse.beat("blocked" if script == "block" else "running")
        await asyncio.sleep(0.2)


run_role(ROLE, main)
