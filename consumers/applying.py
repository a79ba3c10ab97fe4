"""A service's part of `apply`: reading and comparing, so that the master need not."""

from functools import cache

from ..host.notifications import unset_secrets
from ..plan.ordering import check_numbering
from ..plan.times import add_days
from ..schema.advice import advise
from ..schema.definitions import Definitions
from ..schema.differences import compare
from ..schema.envelopes import Install
from ..schema.errors import InvalidError, RefusedError
from ..schema.packing import pack
from ..schema.reading import read_definitions
from ..schema.requests import Apply
from ..schema.tree import Tree
from ..schema.views import Applied
from ..store.reading import Reader
from ..store.tables import runs
from .facts import StoredFacts
from .permission import check_differences


def prepare_install(store: Reader, facts: StoredFacts, request: Apply) -> Install | Applied:
    """What to send the master, or the answer itself if nothing is to change."""
    if bool(request.files) == (request.version is not None):
        raise InvalidError("give either `files` or `version`")
    new = (
        read_definitions(request.files)
        if request.files
        else store.definitions(request.version or 0)
    )
    if new is None:
        raise RefusedError(f"there is no version {request.version}; see `daybreak versions`")
    tree, current = Tree(new.domains, new.workstations), facts.setup
    main = tree.main
    if main != current.tree.main:
        raise RefusedError(
            f"the root's manager must stay {current.tree.main}, the name under which this home "
            f"first started; for {main}, start a new home with `daybreak up DEFS --home FOLDER`"
        )
    differences = compare(store.definitions(current.version), new)
    today = request.today or not current.version
    check_differences(facts.access, differences, today=today)
    if today and facts.today:
        check_today(store, facts, new)
    first_day = add_days(facts.today or facts.clock.day_at(facts.now), 0 if today else 1)
    outcome = Applied(current.version, False, differences, first_day, [], advise(new))
    outcome.advice += [*_moved(facts, tree), *unset_secrets(facts.home, new.notify)]
    if request.dry_run or (not request.yes and any(it.kind == "removed" for it in differences)):
        return outcome
    if not (differences or today):
        outcome.applied = True
        return outcome
    return Install(
        definitions=pack(new),
        base=current.version,
        today=request.today,
        run_missed=request.run_missed,
        outcome=outcome,
        reason=request.reason,
    )


def _moved(facts: StoredFacts, tree: Tree) -> list[str]:
    before = facts.setup.tree
    return [
        f"{name} is cut off by its change of broker; run `daybreak broker move URL` there"
        for name in tree.workstations
        if facts.standing(name) in ("active", "drained")
        and tree.broker_at(name) != before.broker_at(name)
    ]


def check_today(store: Reader, facts: StoredFacts, new: Definitions) -> None:
    definitions = cache(store.definitions)
    for stream in (name for name, each in new.streams.items() if each.starts):
        found = store.runs(runs.c.day == facts.today, runs.c.stream == stream)
        scheduled = [run for run in found if not run.order.manual]
        if scheduled and (old := definitions(max(run.order.version for run in scheduled))):
            check_numbering(stream, scheduled, old, new, facts.clock)
