"""Advice on a domain tree that is valid, but slower or more fragile than it need be."""

from collections.abc import Iterator

from .definitions import Definitions
from .job_advice import advise_on_jobs
from .problems import shorten
from .tree import Tree

ADVISED_LINKS = 20
MOST_LINKS = 100


def advise(site: Definitions | Tree) -> list[str]:
    tree = Tree(site.domains, site.workstations)
    jobs = advise_on_jobs(site) if isinstance(site, Definitions) else []
    return [*_busy_mailmen(tree), *_deep_critical_workstations(tree), *_lone_managers(tree), *jobs]


def _busy_mailmen(tree: Tree) -> Iterator[str]:
    for (domain, mailman), served in tree.mailmen().items():
        links = sum(name != tree.domains[domain].manager for name in served)
        load = f"mailman {mailman} of domain {domain} serves {links} links"
        if links > MOST_LINKS:
            yield (
                f"{load}, far too many: past {MOST_LINKS}, plans and commands queue behind each "
                f"other; split the domain, or give each {ADVISED_LINKS} workstations a `mailman`"
            )
        elif links > ADVISED_LINKS:
            yield (
                f"{load}, and a slow one can delay the rest; "
                f"give some workstations another `mailman`, to keep each within {ADVISED_LINKS}"
            )


def _deep_critical_workstations(tree: Tree) -> Iterator[str]:
    root = tree.root
    for name, workstation in tree.workstations.items():
        if workstation.critical and (domain := tree.served_in(name)) != root:
            managers = ", then ".join(tree.domains[each].manager for each in tree.path(domain)[1:])
            yield (
                f"critical workstation {name} gets its plan through {managers}; "
                f"move it to domain {root}, directly under the master"
            )


def _lone_managers(tree: Tree) -> Iterator[str]:
    below: dict[str, list[str]] = {}
    for name, workstation in tree.workstations.items():
        if workstation.critical:
            # The root is left out, since it cannot be given a backup.
            for domain in tree.path(tree.served_in(name))[1:]:
                below.setdefault(domain, []).append(name)
    for domain, critical in below.items():
        if tree.domains[domain].backup is None:
            yield (
                f"manager {tree.domains[domain].manager} has no backup, and critical workstations "
                f"depend on it ({shorten(', '.join(critical))}); give domain {domain} a `backup`"
            )
