"""The state of this workstation, from files alone, so it is there when the broker is not."""

import msgspec
from msgspec.structs import replace

from ..schema.movers import Crew
from ..schema.views import ProcessView, SiteView, StatusView
from .home import Home
from .passes import login_link
from .pulse import last_beat
from .roster import Entry, read_roster, role_of

MASTER_STAGES = ("selector", "tracker", "newday")


def read_site_view(home: Home) -> SiteView | None:
    try:
        return msgspec.json.decode(home.site_view.read_bytes(), type=SiteView)
    except OSError, msgspec.DecodeError:  # not written yet, or cut short by a power failure
        return None


def read_crew(home: Home) -> Crew:
    try:
        return msgspec.json.decode(home.crew.read_bytes(), type=Crew)
    except OSError, msgspec.DecodeError:
        return Crew()


def log_position(home: Home) -> tuple[int, float]:
    """The number and the time of the last event that the logger has written."""
    try:
        number, time = home.log_position.read_text("ascii").split()
        return int(number), float(time)
    except OSError, ValueError:
        return 0, 0.0


def process_state(home: Home, entry: Entry) -> str:
    if entry.pid is None or role_of(home, entry.pid) != entry.role:
        return "down"
    if entry.role == "supervisor":
        return "running"
    beat = last_beat(home, entry.role, entry.name, entry.pid)
    return beat.state if beat else "starting"


def local_processes(home: Home) -> list[ProcessView]:
    entries = read_roster(home)
    if not entries:
        return []
    workstation = home.identity().workstation
    views = []
    for entry in entries:
        state = process_state(home, entry)
        pid = None if state == "down" else entry.pid
        roles = (
            (entry.role, *MASTER_STAGES)
            if entry.role == "master" and state != "standby"
            else (entry.role,)
        )
        views += [
            ProcessView(r, workstation, pid, state, entry.name, entry.restarts) for r in roles
        ]
    return views


def site_view_is_live(home: Home, processes: list[ProcessView]) -> bool:
    """Whether the node that writes the site view is there to keep it true."""
    if not processes:
        return False
    writer = "master" if home.identity().master else "agent"
    return any(p.role == writer and p.state not in ("down", "starting") for p in processes)


def read_status(home: Home, *, login: bool = False) -> StatusView:
    """With `login`, for the home's owner, the console's URL logs its holder in."""
    local = local_processes(home)
    site = read_site_view(home) or SiteView()
    workstations, remote = site.workstations, site.processes
    remote = [each for each in remote if not local or each.workstation != local[0].workstation]
    url = _console_url(home, local)
    if not site_view_is_live(home, local):
        workstations = [replace(workstation, link="down") for workstation in workstations]
        remote = []  # nothing is known of them
    return StatusView(
        day=site.day,
        console_url=login_link(home, url) if url and login else url,
        processes=local + remote,
        workstations=workstations,
        domains=site.domains,
        version=site.version,
        clock_in_doubt=site.clock_in_doubt,
    )


def _console_url(home: Home, local: list[ProcessView]) -> str | None:
    if all(process.role != "gateway" or process.state == "down" for process in local):
        return None
    try:
        return home.gateway_url.read_text("utf-8").strip()
    except FileNotFoundError:
        return None
