"""Ports for the tests' servers that nothing else takes, before they start or while they restart."""

import socket
from contextlib import suppress

HOST = "127.0.0.1"
# Below those that private brokers choose from, and those that the kernel gives to connections.
_unclaimed = iter(range(12000, 20000))
_claims = []


def free_port():
    """This process holds the UDP port of that number until it ends, so other workers pass it by."""
    for port in _unclaimed:
        claim = socket.socket(type=socket.SOCK_DGRAM)
        with suppress(OSError):
            claim.bind((HOST, port))
            socket.create_server((HOST, port)).close()
            _claims.append(claim)
            return port
        claim.close()
    raise AssertionError("no port is left")
