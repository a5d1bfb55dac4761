"""Stores, commit logs and the one retry loop, and Kerberos."""
