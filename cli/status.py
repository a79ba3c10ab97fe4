"""How the site is doing: `status`."""

from collections.abc import Iterator
from contextlib import suppress

from ..host.home import Home
from ..host.status import read_status
from ..schema.errors import DaybreakError
from ..schema.views import TLS_PORT, DomainView, StatusView
from .client import Client, is_up, not_up
from .options import current_home, given, remote_url
from .terminal import moment, say, show, show_json, show_table


def status() -> None:
    """Show the processes and the domain tree. It answers even when the broker is down.

    Example: `daybreak status --json`
    """
    home = current_home()
    view = (
        Client().get("status", None, StatusView) if remote_url() else read_status(home, login=True)
    )
    running = any(process.state != "down" for process in view.processes)
    if given.json:
        show_json(view)
    elif running:
        _show_status(view)
    if not running:
        raise not_up(home)
    if not (remote_url() or given.json) and view.console_url:
        _tell_public_url(home)
    if not remote_url() and not is_up(home):
        say("the supervisor is gone, so nothing is restarted; run `daybreak up`")
    if view.clock_in_doubt:
        say("the clock jumped, so timed starts wait; if it is right, run `daybreak clock confirm`")


def _tell_public_url(home: Home) -> None:
    from ..host.settings import load_settings

    with suppress(DaybreakError):  # `doctor` and `up` say what is wrong with the settings
        if host := (settings := load_settings(home)).gateway_listen:
            host = f"[{host}]" if ":" in host else host
            url = f"https://{host}:{settings.gateway_port or TLS_PORT}"
            say(f"from other machines, the console and DAYBREAK_URL are {url}")


def _show_status(view: StatusView) -> None:
    facts = {"day": view.day, "version": view.version, "console": view.console_url}
    show(["  ".join(f"{name} {value}" for name, value in facts.items() if value), ""])
    rows = (
        (f"{it.role} {it.name}".strip(), it.workstation, it.pid, it.state, it.restarts)
        for it in view.processes
    )
    show_table("role workstation pid state restarts", rows)
    if view.workstations:
        show([""])
        show_table("tree duty link state backlog plan version heard", _tree(view, None, ""))


def _tree(view: StatusView, parent: str | None, indent: str) -> Iterator[tuple[object, ...]]:
    for domain in view.domains:
        if domain.parent == parent:
            yield (f"{indent}{domain.name}/", *[" "] * 7)
            yield from _members(view, domain, indent + "  ")
            yield from _tree(view, domain.name, indent + "  ")


def _members(view: StatusView, domain: DomainView, indent: str) -> Iterator[tuple[object, ...]]:
    duties = {domain.backup: "backup", domain.manager: "manager" if domain.parent else "master"}
    for it in view.workstations:
        if it.domain == domain.name:
            yield (
                indent + it.name,
                duties.get(it.name, "agent"),
                it.link,
                it.state,
                it.backlog,
                it.plan_day,
                it.version,
                moment(it.last_heard),
            )
