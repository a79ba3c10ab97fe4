"""The certificate that the private broker shows to other machines."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ..schema.errors import InvalidError
from .home import Home, write_private

# Workstations get the authority once, in their ticket. An expiry would cut them all off at once.
_LIFETIME = timedelta(days=30 * 365)


def issue_certificate(home: Home, host: str) -> tuple[bytes, bytes]:
    """A new certificate for `host` and its key, in PEM, signed by this home's authority."""
    authority, authority_key = _authority(home)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _draft(_name("daybreak broker"), key, authority.subject, authority_key, signs=False)
        .add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    return certificate.public_bytes(serialization.Encoding.PEM), _pem(key)


def read_certificate(certificate: Path, key: Path) -> tuple[bytes, bytes]:
    """The user's own certificate and key, once they are known to work together."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise InvalidError(
            f"tls_cert and tls_key: {certificate} and {key} must be a PEM certificate and its "
            "key, with no passphrase; or remove both, and daybreak makes its own"
        ) from None
    return certificate.read_bytes(), key.read_bytes()


def _authority(home: Home) -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
    key_file = home.authority.with_suffix(".key")
    if not (home.authority.exists() and key_file.exists()):
        new = ec.generate_private_key(ec.SECP256R1())
        name = _name(f"daybreak site {home.identity().site}")
        certificate = _draft(name, new, name, new, signs=True).sign(new, hashes.SHA256())
        write_private(key_file, _pem(new))
        write_private(home.authority, certificate.public_bytes(serialization.Encoding.PEM))
    key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return x509.load_pem_x509_certificate(home.authority.read_bytes()), key


def _draft(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    issuer: x509.Name,
    issuer_key: ec.EllipticCurvePrivateKey,
    *,
    signs: bool,
) -> x509.CertificateBuilder:
    """A certificate with the extensions that strict verification asks for."""
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs,
        crl_sign=signs,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=7))  # for workstations whose clocks are behind
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.BasicConstraints(signs, 0 if signs else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(signer, critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
