"""A small server that stands in front of the lab: a CONNECT proxy, or `kubectl proxy`'s like."""

import select
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

Handler = Callable[[str, socket.socket], None]


@contextmanager
def serving(handle: Handler, certificates: Path | None = None) -> Iterator[str]:
    """Gives HOST:PORT. `handle` gets the head of each connection's first request."""

    class Connection(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            head = b""
            while not head.endswith(b"\r\n\r\n") and (data := self.request.recv(1)):
                head += data
            with suppress(OSError):
                handle(head.decode(), self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection) as server:
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def answer(peer: socket.socket, status: int, body: str = "", headers: str = "") -> None:
    head = f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len(body)}\r\n{headers}"
    peer.sendall(f"{head}\r\n{body}".encode())


def tunnel_to(port: int, peer: socket.socket) -> None:
    """Always to loopback, whichever host was asked for."""
    with socket.create_connection(("127.0.0.1", port)) as upstream:
        peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            for end in select.select([peer, upstream], [], [])[0]:
                if not (data := end.recv(1 << 16)):
                    return
                (upstream if end is peer else peer).sendall(data)
