"""The TLS settings of every client that takes a CA certificate."""

import ssl
from pathlib import Path


def client_context(ca: Path | str | None) -> ssl.SSLContext:
    """Make a context that trusts this CA or else the system's, and checks the host's name."""
    context = ssl.create_default_context(cafile=ca)
    # From Python 3.13 on, this flag refuses CAs that curl and Java accept, such as Elasticsearch's.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
