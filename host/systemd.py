"""The systemd unit that runs a home."""

from pathlib import Path

from ..schema.errors import InvalidError

_UNIT = """\
[Unit]
Description=daybreak workstation
{system_order}RequiresMountsFor={home}
StartLimitIntervalSec=0

[Service]
{user}ExecStart={program} up --home {home_argument}
# Stop daybreak alone. Its jobs go on, and the next start finds them.
KillMode=process
# Nor does a job that runs out of memory end the others.
OOMPolicy=continue
# After `daybreak down` it stays down.
Restart=on-failure
RestartSec=5
TimeoutStopSec=60
LimitNOFILE=65536
TasksMax=infinity
# No PrivateTmp or the like: jobs would inherit it, and lose their files at a restart.

[Install]
WantedBy={target}
"""
_SYSTEM_ORDER = "Wants=network-online.target\nAfter=network-online.target time-sync.target\n"


def unit(program: Path, home: Path, user: str | None) -> str:
    """With no user, it is for that user's own systemd."""
    if any(character in str(program) for character in "\"'\\"):
        raise InvalidError(f"systemd cannot run {program}; install daybreak under a plainer path")
    return _UNIT.format(
        system_order=_SYSTEM_ORDER if user else "",
        user=f"User={user.replace('%', '%%')}\n" if user else "",
        program=_quote(program),
        home=_quote(home),
        home_argument=_quote(home).replace("$", "$$"),
        target="multi-user.target" if user else "default.target",
    )


def _quote(path: Path) -> str:
    text = str(path)
    if not text.isprintable():
        raise InvalidError(f"a unit cannot hold the path {text!r}; use one of printable characters")
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"' if any(character in text for character in " \"'\\") else escaped
