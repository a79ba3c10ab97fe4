"""`doctor`."""

from ..schema.errors import DaybreakError, RefusedError
from .client import Client, NoGatewayError
from .options import current_home, given, remote_url
from .terminal import STYLES, count, say, show_json, show_styled

ADVICE_SECONDS = 5.0
_LEVELS = {"ok": STYLES["ok"], "advice": STYLES["warning"], "problem": STYLES["error"]}


def doctor() -> None:
    """Check settings, processes, disk, brokers, database, masters, clocks and certificates.

    Each problem names its fix. It works before the first `up` too.

    Example: `daybreak doctor`
    """
    from ..consumers.doctor import examine
    from ..host.findings import advice, problem

    if remote_url():
        say("DAYBREAK_URL is set, so only the tree is checked; unset it to check this workstation")
    found = [] if remote_url() else examine(current_home())
    try:
        found += map(advice, Client().get("advice", None, list[str], within=ADVICE_SECONDS))
    except DaybreakError as error:
        if remote_url():
            raise
        if not isinstance(error, NoGatewayError):  # that is said already, or meant to be so
            found.append(problem(str(error)))
    said = {level: [it.message for it in found if it.level == level] for level in _LEVELS}
    if given.json:
        show_json({"ok": said["ok"], "problems": said["problem"], "advice": said["advice"]})
    else:
        for level, messages in said.items():
            for message in messages:
                show_styled(f"{level}: {message}", _LEVELS[level])
    if said["problem"]:
        raise RefusedError(f"{count(len(said['problem']), 'problem')} found")
    say("no problem found")
