"""A TCP proxy on loopback, in front of a test's own server, that fails on request."""

import socket
import threading
from contextlib import suppress

from psycopg.conninfo import make_conninfo


class _Link:
    """One client's connection. Bytes that are lost are still acknowledged, and so is silence."""

    def __init__(self, client, server, silent):
        self.client, self.server = client, server
        self.loses_requests = self.loses_replies = silent
        self.last_request = b""
        threading.Thread(target=self._pump, args=[client, server], daemon=True).start()
        threading.Thread(target=self._pump, args=[server, client], daemon=True).start()

    def _pump(self, source, target):
        def passes():
            return not (self.loses_requests if source is self.client else self.loses_replies)

        with suppress(OSError):
            while data := source.recv(65536):
                if source is self.client:
                    self.last_request = data
                if passes():
                    target.sendall(data)
        if passes():
            _hang_up(target)


def _hang_up(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, database):
        self._path = f"{database.cluster.host}/.s.PGSQL.{database.cluster.port}"
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._links = []
        self._silent = False
        self.refusing = False
        self.port = self._listener.getsockname()[1]
        self.dsn = make_conninfo(
            database.dsn("pgrelay"), host="127.0.0.1", port=self.port, sslmode="disable"
        )
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server = socket.socket(socket.AF_UNIX)
                if self.refusing or server.connect_ex(self._path):
                    client.close()
                    server.close()
                else:
                    self._links.append(_Link(client, server, self._silent))

    def lose_replies(self, to=b""):
        """The server still hears the open connections, but they no longer hear it.

        With `to`, only those whose last request contains it.
        """
        for link in self._links[:]:
            link.loses_replies |= to in link.last_request

    def cut_off(self):
        """Nothing passes either way, not even the news that one end has closed."""
        self._silent = True
        for link in self._links[:]:
            link.loses_requests = link.loses_replies = True

    def heal(self):
        """New connections work. Those that were cut off stay silent."""
        self._silent = False

    def drop(self):
        """Close the clients' ends, and leave the server thinking that they are still there."""
        for link in self._links[:]:
            link.loses_requests = link.loses_replies = True
            _hang_up(link.client)

    def close(self):
        ends = [end for link in self._links for end in (link.client, link.server)]
        for sock in [self._listener, *ends]:
            _hang_up(sock)
            sock.close()
