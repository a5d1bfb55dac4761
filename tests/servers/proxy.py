"""A loopback proxy that breaks connections in the middle of a long answer."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, port, on_request=lambda data: None):
        """`on_request` sees each piece that a client sends, and may hold it up."""
        self.target, self._on_request = port, on_request
        self.faults = 0
        self._fault, self._offsets = None, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port = self._listener.getsockname()[1]
        self.url = f"mysql://root@127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def fail(self, fault, *offsets):
        """Make the next answers that reach these sizes "cut", "hang" or "flip" a bit there."""
        self._fault, self._offsets = fault, list(offsets)

    def drop_connections(self):
        _close(*self._sockets)

    def close(self):
        _close(self._listener, *self._sockets)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        try:
            server = socket.create_connection(("127.0.0.1", self.target))
        except OSError:
            return _close(client)
        self._sockets += [client, server]
        left = threading.Event()
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._answer, args=[server, client, left], daemon=True).start()
        with contextlib.suppress(OSError):
            while data := client.recv(1 << 16):
                self._on_request(data)
                server.sendall(data)
        left.set()
        return _close(client, server)

    def _answer(self, server, client, left):
        sent = 0
        with contextlib.suppress(OSError):
            while data := bytearray(server.recv(1 << 16)):
                due = self._offsets and 0 <= self._offsets[0] - sent < len(data)
                # A client that wants only the start of the answer should not use the fault up.
                if due and not left.wait(0.3) and self._offsets:
                    at = self._offsets.pop(0) - sent
                    self.faults += 1
                    if self._fault != "flip":
                        client.sendall(data[:at])
                        if self._fault == "hang":
                            return
                        break
                    data[at] ^= 4
                client.sendall(data)
                sent += len(data)
        _close(client, server)


def _close(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
