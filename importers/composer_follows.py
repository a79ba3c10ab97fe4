"""Composer's FOLLOWS, as `after`."""

from .composer_jobs import split_name
from .composer_matching import Matcher, bounds
from .composer_syntax import Entry, Follows, Matching
from .composer_variants import Variant
from .days import DueDays
from .draft import DraftJob, Link
from .parts import UnconvertibleError

_STATES = {"ABEND": "failed", "FAIL": "failed", "SUCC": "ok"}


def linked_streams(streams: list[Entry]) -> set[str]:
    """The keys of those that follow another stream, or are followed by one."""
    linked = set()
    for entry in streams:
        for each in (entry, *entry.all("JOBS")):
            for follows in each.all("FOLLOWS"):
                if each is entry or "." in follows.target or "#" in follows.target:
                    linked |= {entry.name.upper(), _target(follows, entry)[0]}
    return linked


class Linker:
    def __init__(self, variants: dict[str, list[Variant]], due: DueDays, new_day: int) -> None:
        self._variants, self._due, self._new_day = variants, due, new_day
        self._matcher = Matcher(due)

    def link(self, variant: Variant) -> None:
        roots = []
        for job, entry in variant.jobs:
            inside = False
            for follows in entry.all("FOLLOWS"):
                name = split_name(follows.target)[1].upper()
                with job.trying():
                    if "." in name or ("#" in follows.target and name not in variant.done):
                        self._follow(job, variant, follows)
                    elif name in variant.done:
                        inside = True
                        job.add("after", _done(variant, name, follows, "same", job))
                    elif _target(follows, variant.entry)[0] in self._variants:
                        self._follow(job, variant, follows)
                    else:
                        job.gap(f"it follows {follows.target}, which is not in its stream")
            roots += [] if inside else [job]
        for job in [variant.gate] if variant.gate else roots:
            for follows in variant.entry.all("FOLLOWS"):
                with job.trying():
                    self._follow(job, variant, follows)
        for job in roots if variant.gate else ():
            job.follow(variant.gate or job)

    def _follow(self, job: DraftJob, variant: Variant, follows: Follows) -> None:
        key, name = _target(follows, variant.entry)
        targets = [each for each in self._variants.get(key, ()) if name == "@" or name in each.done]
        if not targets:
            raise UnconvertibleError(f"it follows {follows.target}, which is not in the import")
        matching = follows.matching or variant.entry["MATCHING"] or Matching("SAMEDAY")
        own = targets.index(variant) if variant in targets else None
        repeats = any(each.timing.every for each in targets)
        if repeats and (own is not None or matching.kind not in ("SAMEDAY", "PREVIOUS")):
            raise UnconvertibleError(f"it follows one of the repeats of {follows.target}")
        # With no instances in the years that are compared, there is nothing to match by.
        if all(any(self._due(slot.days) for slot in each.slots) for each in (variant, *targets)):
            slots = tuple(tuple(each.slots) for each in targets)
            window = bounds(matching, self._new_day)
            try:
                links, always = self._matcher.match(tuple(variant.slots), slots, own, *window)
            except UnconvertibleError as error:
                raise UnconvertibleError(
                    f"it follows {follows.target} {matching.kind}: {error}"
                ) from None
            if not links:
                job.note(
                    f"no instance of {follows.target} matches its own, so it does not wait for one"
                )
            elif not always:
                job.note("on a day with no instance to follow, it waits for the latest earlier one")
        else:
            links = tuple((n, "same" if own is None else "previous") for n in range(len(targets)))
            if not all(each.slots for each in targets):
                job.note(f"{follows.target} is manual, and is waited for until someone orders it")
            elif variant.slots and matching.kind != "SAMEDAY":
                job.gap(f"check which instance of {follows.target} it should follow")
        for n, day in links:
            target = targets[n]
            plain = (
                all(link.state == "ok" for link in target.done.values()) and not target.cancelled
            )
            if (
                name == "@"
                and plain
                and not follows.condition
                and not any(j.helpers for j, _ in target.jobs)
            ):
                job.add("after", Link(target.stream, "*", day=day))
            elif name == "@" and follows.condition not in ("", "SUCC"):
                raise UnconvertibleError(f"it follows {follows.target} if {follows.condition}")
            else:
                for each in target.done if name == "@" else [name]:
                    job.add("after", _done(target, each, follows, day, job))


def _target(follows: Follows, stream: Entry) -> tuple[str, str]:
    """The stream's key, and the job's or @."""
    workstation, name = split_name(follows.target.upper(), split_name(stream.name)[0].upper())
    name, _, job = name.partition(".")
    return f"{workstation}#{name}".removeprefix("#"), job or "@"


def _done(variant: Variant, name: str, follows: Follows, day: str, follower: DraftJob) -> Link:
    link = variant.done[name]
    if follows.condition:
        if follows.condition not in _STATES:
            raise UnconvertibleError(f"it follows {follows.target} if {follows.condition}")
        job = next(j for j, e in variant.jobs if (e["AS"] or split_name(e.name)[1]).upper() == name)
        return Link(link.stream, job.name, _STATES[follows.condition], day)
    whole_stream = variant.timing.on_until == "CANC" and follower.stream is link.stream
    if name in variant.cancelled and link.state != "ended" and not whole_stream:
        follower.gap(
            f"ONUNTIL CANC releases it if {link.job} is late; `state: ended` would on failure too"
        )
    return Link(link.stream, link.job, link.state, day)
