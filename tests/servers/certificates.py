"""A CA without the key usage extension, as Elasticsearch makes one, and its server certificate."""

import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12

PASSWORD = "secret"


class Certificates:
    """`ca` is the CA's PEM file, and `keystore` has the key of localhost for Java."""

    def __init__(self, folder):
        self.ca, self.keystore = folder / "ca.pem", folder / "server.p12"
        self._server = folder / "server.pem"
        ca_key, key = (rsa.generate_private_key(65537, 2048) for _ in range(2))
        ca = _signed("ca", ca_key, x509.BasicConstraints(True, None), ca_key)
        names = x509.SubjectAlternativeName([x509.DNSName("localhost")])
        server = _signed("localhost", key, names, ca_key)
        self.ca.write_bytes(ca.public_bytes(Encoding.PEM))
        plain = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption())
        self._server.write_bytes(plain + server.public_bytes(Encoding.PEM))
        locked = serialization.BestAvailableEncryption(PASSWORD.encode())
        self.keystore.write_bytes(
            pkcs12.serialize_key_and_certificates(b"server", key, server, None, locked)
        )

    def server_context(self):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self._server)
        return context


def _signed(name, key, extension, ca_key):
    now, day = datetime.now(UTC), timedelta(days=1)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("ca", name))
    serial = x509.random_serial_number()
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), serial, now - day, now + day
    )
    return builder.add_extension(extension, critical=False).sign(ca_key, hashes.SHA256())
