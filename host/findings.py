"""What `doctor` says, and its look at a certificate."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from cryptography import x509

_RENEW_WITHIN = timedelta(days=30)


class Finding(NamedTuple):
    level: Literal["ok", "problem", "advice"]
    message: str  # unless all is well, with the fix


def ok(message: str) -> Finding:
    return Finding("ok", message)


def problem(message: str) -> Finding:
    return Finding("problem", message)


def advice(message: str) -> Finding:
    return Finding("advice", message)


def check_expiry(pem: bytes, whose: str, fix: str) -> Finding:
    """By the first of these certificates to expire."""
    ends = min(each.not_valid_after_utc for each in x509.load_pem_x509_certificates(pem))
    left, what = ends - datetime.now(UTC), f"the certificate of {whose}"
    if left > _RENEW_WITHIN:
        return ok(f"{what} is valid until {ends:%Y-%m-%d}")
    return problem(f"{what} {'expires' if left.days >= 0 else 'expired'} on {ends:%Y-%m-%d}; {fix}")
