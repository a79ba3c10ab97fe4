"""How a process sends envelopes: signed with its workstation's key, through its own exchange."""

from collections.abc import Awaitable, Callable
from functools import cached_property

from ..host.home import Home
from ..host.keys import Key, load_key
from ..schema.envelopes import Answer, AnyBody, Call, Envelope, Reply
from ..schema.tree import Tree
from . import topology
from .address import broker_address, master_address
from .amqp import AmqpConnection
from .sealing import SealError, seal, unseal
from .session import Consumer, Delivery, Session
from .topology import Box, Names


class Post:
    session: Session

    def __init__(self, home: Home) -> None:
        self._home = home
        self.identity = home.identity()
        self.workstation = self.identity.workstation
        self.names = Names(self.identity.site)
        self.tree: Tree | None = None

    @cached_property
    def key(self) -> Key:
        return load_key(self._home)

    def connect(
        self,
        role: str,
        consumers: list[Consumer],
        *,
        heartbeat: int = 10,
        as_master: bool = False,
        prepare: Callable[[AmqpConnection], Awaitable[None]] | None = None,
    ) -> Session:
        self.session = Session(
            lambda: (master_address if as_master else broker_address)(self._home),
            f"daybreak {self.workstation} {role}",
            self.names.entry(self.workstation),
            consumers,
            heartbeat=heartbeat,
            prepare=prepare,
        )
        return self.session

    def send(self, envelope: Envelope, box: Box, *, by_mailman: bool = False) -> bool:
        receiver, tree = envelope.receiver, self.tree
        # Its own boxes are found without a path, also while its domain moves.
        local = receiver == self.workstation
        key = topology.key(None if local else tree, receiver, box)
        sealed = seal(envelope, self.key)
        if by_mailman and tree and receiver in tree.workstations:
            return self.session.publish(topology.mail_key(tree, receiver), sealed, to=key)
        return self.session.publish(key, sealed, durable=box in ("link", "commands"))

    def tell(self, receiver: str, box: Box, body: AnyBody) -> bool:
        return self.send(Envelope(self.identity.site, self.workstation, receiver, body), box)

    def answer(self, call: Call, reply: Reply) -> None:
        self.tell(call.reply_to, "replies", Answer(call.id, reply))

    def own_call(self, delivery: Delivery) -> Call | None:
        """The call in a delivery, if a process of this very workstation made it."""
        try:
            body = unseal(delivery.body, lambda _: self.key.public).body
        except SealError:
            return None
        return body if isinstance(body, Call) else None
