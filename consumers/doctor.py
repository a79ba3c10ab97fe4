"""All that `doctor` checks from a home. It needs none of the home's processes to be running."""

import asyncio
from collections.abc import Iterator
from contextlib import closing, suppress

from sqlalchemy import text

from ..broker.address import admin_address, broker_address, has_private_broker, master_address
from ..broker.examining import Examination
from ..broker.private import find_programs
from ..broker.topology import LANES, Names
from ..host.certificates import read_certificate
from ..host.findings import Finding, advice, check_expiry, ok, problem
from ..host.health import check_disk, check_health
from ..host.home import Home
from ..host.notifications import unset_secrets
from ..host.pulse import label
from ..host.roster import read_roster
from ..host.settings import Settings, database_url, load_settings
from ..host.status import (
    local_processes,
    process_state,
    read_site_view,
    read_status,
    site_view_is_live,
)
from ..schema.errors import DaybreakError
from ..schema.memory import ONLY
from ..schema.tree import MASTERS_BROKER, Tree
from ..store.database import connect, explaining, known_revision
from ..store.lease import Lease
from .site_memory import read_site_memory

_SETTING = "DAYBREAK_BROKER_URL"


def examine(home: Home) -> list[Finding]:
    found = [*(problem(each.message) for each in check_health(home)), *_workstation(home)]
    try:
        settings = load_settings(home)
    except DaybreakError as error:
        return [*found, problem(str(error))]
    # Before its first `up` a home has no identity, and is taken to be a master's.
    is_master = not home.identity_file.exists() or home.identity().master
    tree = None
    with suppress(DaybreakError):  # the check of the database says why
        setup = read_site_memory(home).setup[ONLY]
        tree = setup.tree
        found += map(problem, unset_secrets(home, setup.notify) if is_master else [])
    checks = [_certificate(settings)]
    if is_master:
        checks += [_database(home, settings, tree), _brokers(home, settings, tree)]
    else:
        checks.append(_own_broker(home))
    for check in checks:
        try:
            found += check  # which keeps what came before an error
        except DaybreakError as error:
            found.append(problem(str(error)))
    return found


def _workstation(home: Home) -> Iterator[Finding]:
    if home.path.exists() and not any(check_disk(home)):
        yield ok(f"the disk of {home.path} has room")
    processes, site = local_processes(home), read_site_view(home)
    if any(each.state != "down" for each in processes):
        for entry in read_roster(home):
            if entry.problem and process_state(home, entry) in ("down", "starting"):
                yield problem(f"{entry.problem}; see the log of {label(entry.role, entry.name)}")
    if not (site and site_view_is_live(home, processes)):
        return
    if site.clock_in_doubt:
        yield problem("the clock jumped; if it is right, run `daybreak clock confirm`")
    joined = [each for each in site.workstations if each.state in ("active", "drained")]
    for station in joined:
        if station.link == "down":
            yield problem(
                f"the link of {station.name} is down; run `daybreak doctor` on both of its ends"
            )
    if up := [each for each in joined if each.link == "up"]:
        skew = max(abs(each.clock_skew) for each in up)
        yield ok(f"{len(up)} of {len(joined)} links are up, with clocks within {skew:.1f} s")


def _certificate(settings: Settings) -> Iterator[Finding]:
    if settings.tls_cert and settings.tls_key:
        pem = read_certificate(settings.tls_cert, settings.tls_key)[0]
        yield check_expiry(pem, "tls_cert", f"replace {settings.tls_cert}, and restart daybreak")


def _database(home: Home, settings: Settings, tree: Tree | None) -> Iterator[Finding]:
    url = database_url(home) if home.identity_file.exists() else settings.database_url
    if not (url or home.master_store.exists()):
        return
    with explaining(), connect(url or home.master_store, writer=False) as connection:
        revision = known_revision(connection)
        if not url:
            yield ok(f"the store is {home.master_store}")
            return
        version, syncs = (
            connection.scalar(text(f"SHOW {it}")) for it in ("server_version", "fsync")
        )
    yield ok(f"PostgreSQL {version} lets daybreak in")
    if syncs == "off":
        yield problem("a power cut would corrupt the database; set fsync = on in postgresql.conf")
    if revision and tree:
        yield from _masters(home, url, tree, settings)


def _masters(home: Home, url: str, tree: Tree, settings: Settings) -> Iterator[Finding]:
    with explaining(), closing(Lease(url, "")) as lease:  # under no name, so as not to count itself
        sight, connected = lease.look(), lease.masters()
    if sight.is_held and sight.silent_seconds <= settings.takeover_seconds:
        yield ok(f"the master on {sight.holder} holds the lease")
    else:
        yield problem(f"no master is active; run `daybreak up` on {' or '.join(tree.masters)}")
        return
    # PostgreSQL keeps the sessions of a machine that has lost its network for a long time.
    connected -= {
        it.name for it in read_status(home).workstations if it.link == "down" and it.last_heard
    }
    for name in tree.masters:
        if name not in connected | {sight.holder}:
            yield problem(f"no master stands by on {name}; run `daybreak doctor` there")
        elif name != sight.holder:
            yield ok(f"the master on {name} stands by")


def _brokers(home: Home, settings: Settings, tree: Tree | None) -> Iterator[Finding]:
    is_new = not home.identity_file.exists()
    if not settings.broker_url and (is_new or has_private_broker(home, settings)):
        yield ok(f"the private broker runs {find_programs(settings.rabbitmq_bin)[0]}")
        if tree and tree.masters[1:]:
            yield advice(f"the private broker stops with this machine; set {_SETTING} to a cluster")
        if all(each.state == "down" for each in local_processes(home)):
            return
    names = Names("new" if is_new else home.identity().site)
    if not tree:
        yield from asyncio.run(Examination(master_address(home), names, _SETTING).as_master({}))
        return

    async def examine_one(broker: str) -> list[Finding]:
        try:
            address = admin_address(home, tree, broker)
        except DaybreakError as error:
            return [problem(str(error))]
        source = f"the secret {tree.domains[broker].broker}" if broker else _SETTING
        lanes = {names.bridge(broker, "up", lane): broker for lane in LANES if broker}
        for site in tree.bridges_from(broker):
            lanes |= {names.bridge(site, "down", lane): site for lane in LANES}
        return await Examination(address, names, source).as_master(lanes)

    async def examine_all() -> list[list[Finding]]:
        return await asyncio.gather(*map(examine_one, (MASTERS_BROKER, *tree.site_brokers)))

    for found in asyncio.run(examine_all()):
        yield from found


def _own_broker(home: Home) -> Iterator[Finding]:
    identity, source = home.identity(), "its address with `daybreak broker move URL`"
    examination = Examination(broker_address(home), Names(identity.site), source)
    yield from asyncio.run(examination.as_workstation(identity.workstation))
