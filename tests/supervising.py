"""Homes whose supervisor and broker are real, and whose other roles are stand-ins."""

from pathlib import Path

from daybreak.consumers import lifecycle
from daybreak.host import notices
from daybreak.host.home import Home
from daybreak.host.pulse import label
from daybreak.host.status import local_processes

_SITECUSTOMIZE = """
import importlib.util, sys

ROLES = ["daybreak.gateway.server"] + [
    "daybreak.consumers." + role for role in ("master", "agent", "logger", "service", "mailman")
]

class StandIns:
    def find_spec(self, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name in ROLES else None

sys.meta_path.insert(0, StandIns())
"""


def use_stand_ins(folder, monkeypatch):
    file = str(Path(__file__).with_name("stand_in_role.py"))
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(file=file))
    monkeypatch.setenv("PYTHONPATH", str(folder))


def new_home(path, settings=""):
    home = Home(path)
    lifecycle.prepare(home, "main")
    home.settings.write_text(settings)
    return home


def bring_up(home):
    pid = lifecycle.start(home, detach=True)
    lifecycle.wait_ready(home, 90)
    return pid


def processes(home):
    return {label(process.role, process.name): process for process in local_processes(home)}


def replaced(home, who, old_pid):
    process = processes(home)[who]
    return process.state == "running" and process.pid != old_pid


def posted(home, event):
    return [notice.details for notice in notices.waiting(home).values() if notice.event == event]
