"""Whom a transfer trusts over TLS."""

import ssl

from .errors import TransferError


def client_context(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise TransferError(
            f"`ca_file` {ca_file} is missing, or holds no PEM certificate", permanent=True
        ) from None
