"""The domain tree, and what follows from it."""

from msgspec import Struct

from .definitions import Domain, Workstation

# No workstation's name can hold "@", so this one never collides.
MASTER = "@master"
MASTERS_BROKER = ""  # any other broker goes by the name of the domain that has it


class Tree(Struct, frozen=True):
    domains: dict[str, Domain]
    workstations: dict[str, Workstation]

    @property
    def root(self) -> str:
        return next(name for name, domain in self.domains.items() if domain.parent is None)

    @property
    def main(self) -> str:
        """The root's manager: where the master lives and jobs run by default."""
        return self.domains[self.root].manager

    @property
    def masters(self) -> tuple[str, ...]:
        """Where the master may run: `main`, and the root's backup."""
        root = self.domains[self.root]
        return (root.manager, root.backup) if root.backup else (root.manager,)

    def has_gateway(self, workstation: str) -> bool:
        return workstation in self.masters or self.workstations[workstation].gateway

    def path(self, domain: str) -> list[str]:
        """The domains from the root down to this one."""
        parent = self.domains[domain].parent
        return [domain] if parent is None else [*self.path(parent), domain]

    def path_of(self, workstation: str) -> list[str]:
        return self.path(self.workstations[workstation].domain)

    @property
    def site_brokers(self) -> list[str]:
        return [name for name, domain in self.domains.items() if domain.broker]

    def broker_of(self, domain: str) -> str:
        """Its own, or the nearest above."""
        having = (name for name in reversed(self.path(domain)) if self.domains[name].broker)
        return next(having, MASTERS_BROKER)

    def broker_at(self, workstation: str) -> str:
        known = self.workstations.get(workstation)
        return self.broker_of(known.domain) if known else MASTERS_BROKER

    def bridges_from(self, broker: str) -> list[str]:
        """The site brokers that hang directly on this one."""
        return [it for it in self.site_brokers if self.broker_of(self.path(it)[-2]) == broker]

    def route(self, source: str, target: str) -> list[str]:
        """The domains that a message crosses: up to the common ancestor, then down."""
        up, down = self.path_of(source), self.path_of(target)
        shared = sum(a == b for a, b in zip(up, down, strict=False))
        return [*reversed(up[shared:]), *down[shared - 1 :]]

    def overseers(self, workstation: str) -> list[str]:
        """The managers and backups above a workstation, below the root. They copy its state."""
        if workstation not in self.workstations:
            return []
        domains = (self.domains[name] for name in self.path_of(workstation)[1:])
        names = (name for domain in domains for name in (domain.manager, domain.backup))
        return [name for name in dict.fromkeys(names) if name and name != workstation]

    def served_in(self, workstation: str) -> str:
        """The domain whose mailman serves a workstation. A manager is served from above."""
        name = self.workstations[workstation].domain
        domain = self.domains[name]
        return domain.parent if domain.parent and workstation == domain.manager else name

    def servers(self, domain: str) -> list[str]:
        """Who may run a domain's mailmen, first choice first: manager, backup, then upwards."""
        near = (it for it in self.path(domain) if self.broker_of(it) == self.broker_of(domain))
        domains = [self.domains[name] for name in near][::-1]
        names = (name for each in domains for name in (each.manager, each.backup))
        return [name for name in dict.fromkeys(names) if name]

    def mailmen(self) -> dict[tuple[str, str], list[str]]:
        """The downstream workstations of each (domain, mailman)."""
        served: dict[tuple[str, str], list[str]] = {}
        for name, workstation in self.workstations.items():
            served.setdefault((self.served_in(name), workstation.mailman), []).append(name)
        return served
