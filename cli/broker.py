"""Commands for a RabbitMQ of your own."""

import asyncio
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from msgspec.structs import replace

from ..host.home import write_private
from ..schema.errors import InvalidError, RefusedError, UnreachableError
from ..schema.memory import ONLY
from ..schema.problems import suggest
from ..schema.tree import MASTERS_BROKER
from ..schema.urls import Url, is_url
from .confidential import keep_output_private
from .options import current_home
from .terminal import answer, say, show_json

broker = typer.Typer(
    no_args_is_help=True,
    help="Work with a RabbitMQ of your own.\n\nExample: `daybreak broker definitions > users.json`",
)


@broker.command()
def definitions(
    domain: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For this domain's broker, in place of the master's."),
    ] = None,
) -> None:
    """Print the users and Shovels that an administrator loads, where there is no management API.

    Run it on the master, after `enroll`, `publisher add` or a change to the tree.

    Example: `daybreak broker definitions > users.json`
    """
    from ..broker.definitions import export
    from ..broker.topology import Names
    from ..consumers.site_memory import read_site_memory

    home = current_home()
    memory = read_site_memory(home)
    tree = memory.setup[ONLY].tree
    if domain is not None and domain not in tree.domains:
        raise InvalidError(f"there is no domain {domain!r:.100}; {suggest(domain, tree.domains)}")
    which = tree.broker_of(domain) if domain else MASTERS_BROKER
    keep_output_private()
    show_json(export(home, Names(home.identity().site), memory, which))
    say("keep this private, and load it with `rabbitmqctl import_definitions FILE`")


@broker.command()
def move(
    url: Annotated[str, typer.Argument(metavar="URL", help="The broker, with no login.")],
    ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its authority, if that is a new one.")
    ] = None,
) -> None:
    """Point this joined workstation at another broker. It keeps its login, its key and its runs.

    Example: `daybreak broker move amqps://mq1,mq2,mq3/daybreak --ca ca.pem`
    """
    from ..broker.address import BrokerAddress
    from ..broker.amqp import AmqpConnection, ClosedError

    home = current_home()
    if not (home.identity_file.exists() and (identity := home.identity()).broker_url):
        raise RefusedError(
            f"{home.path} has not joined with a ticket; on a master, set DAYBREAK_BROKER_URL"
        )
    if not is_url(url, "amqp") or Url.parse(url).login:
        raise InvalidError("write a URL with no login, like amqps://mq1,mq2,mq3:5671/daybreak")
    new = Url.parse(url)._replace(login=Url.parse(identity.broker_url).login)
    address = BrokerAddress(str(new), None, _read_authority(ca) if ca else identity.broker_ca)

    async def log_in() -> None:
        await (await AmqpConnection.open(address, f"daybreak {identity.workstation}", 10)).finish()

    try:
        asyncio.run(log_in())
    except ClosedError as error:
        raise UnreachableError(
            f"nothing is changed, since {new.place} does not let {identity.workstation} in "
            f"({error}); check the URL and --ca, and that the master uses that broker for it"
        ) from None
    moved = replace(identity, broker_url=address.url, broker_ca=address.ca)
    write_private(home.identity_file, msgspec.json.encode(moved))
    answer({"broker": url}, [f"{identity.workstation} uses {new.place} from its next connection"])


def _read_authority(path: Path) -> str:
    import ssl

    try:
        text = path.read_text("ascii", "ignore")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except OSError, ValueError:
        raise InvalidError(f"cannot read {path}; give --ca a certificate in PEM") from None
    return text
