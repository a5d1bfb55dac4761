"""A server that has not proved who it is cannot get the password by asking for it."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from cdc_assets import CdcError
from cdc_assets.config.mysql import MySQLSource
from cdc_assets.mysql.connection import connect

# Protocol 4.1, with secure connections and plugins, and without TLS.
GREETING = (
    b"\x0a8.4.0\0"
    + struct.pack("<I8sxHBHHB10x", 1, b"12345678", 0x8200, 45, 2, 0x0008, 21)
    + b"123456789012\0mysql_native_password\0"
)


@pytest.mark.parametrize("switch", [b"mysql_clear_password\0", b"dialog\0\x05Password: "])
def test_it_is_refused(switch):
    def serve():
        client, _ = listener.accept()
        with client:
            heard = b""
            for number, payload in ((0, GREETING), (2, b"\xfe" + switch)):
                client.sendall(len(payload).to_bytes(3, "little") + bytes([number]) + payload)
                heard += client.recv(4096)
            return heard

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        serving = pool.submit(serve)
        with pytest.raises(CdcError, match=r"in the clear.*verify_identity"):
            connect(MySQLSource(url=f"mysql://cdc:s3cret@127.0.0.1:{listener.getsockname()[1]}"))
        assert b"cdc" in serving.result() and b"s3cret" not in serving.result()
