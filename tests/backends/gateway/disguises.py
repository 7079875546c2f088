"""A real engine that passes for one that no lab has: of another architecture, or of API 1.53."""

import json
import re
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qs

from tests.labs.docker import request_at

_REAL, _CLAIMED = b"1.51", b"1.53"


def _usage(old: dict, is_verbose: bool) -> dict:
    def summary(items: list, active: int) -> dict:
        counts = {"TotalCount": len(items), "ActiveCount": active, "TotalSize": 100}
        return counts | ({"Items": items} if is_verbose else {})

    return {
        "ImageUsage": summary(old["Images"], sum(each["Containers"] > 0 for each in old["Images"])),
        "ContainerUsage": summary(old["Containers"], 0),
        "VolumeUsage": summary(old["Volumes"], 0),
    }


@contextmanager
def disguised(engine: Path, path: Path, machine: str = "", is_newer: bool = False) -> Iterator[str]:
    """Gives its URL. Each connection carries one request, so only its head needs reading."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            head = b""
            while (line := self.rfile.readline()).strip():
                head += line
            if not head:
                return
            head = head.replace(b"/v" + _CLAIMED, b"/v" + _REAL, 1)
            target = head.split()[1].decode()
            route, _, query = re.sub(r"^/v[\d.]+", "", target).partition("?")
            asked = parse_qs(query)
            with suppress(OSError):
                if machine and route == "/info":
                    self.answer(json.dumps(self.real(target) | {"Architecture": machine}))
                elif is_newer and route == "/system/df":
                    self.answer(json.dumps(_usage(self.real(target), "verbose" in asked)))
                elif is_newer and route.endswith("/prune") and "stream" in asked:
                    self.answer('{"id":"a","status":"deleted"}\n{"aux":{}}\n')
                else:
                    self.pass_on(head, is_newer and route == "/events" and b"json-seq" in head)

        def real(self, target: str) -> dict:
            return json.loads(request_at(engine, "GET", target)[1])

        def answer(self, body: str) -> None:
            head = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
            self.wfile.write((head + body).encode())

        def pass_on(self, head: bytes, is_sequence: bool) -> None:
            if is_sequence:  # So that the answer comes as bare lines, not in chunks.
                head = head.replace(b"HTTP/1.1", b"HTTP/1.0", 1)
            with socket.socket(socket.AF_UNIX) as far:
                far.connect(str(engine))
                far.sendall(head + b"Connection: close\r\n\r\n")
                threading.Thread(target=self.upload, args=(far,), daemon=True).start()
                with far.makefile("rb") as answer:
                    while (line := answer.readline()).strip():
                        if is_newer and line.lower().startswith(b"api-version"):
                            line = line.replace(_REAL, _CLAIMED)
                        self.wfile.write(line)
                    self.wfile.write(line)
                    while data := answer.readline() if is_sequence else answer.read1():
                        self.wfile.write(b"\x1e" * is_sequence + data)
            self.connection.shutdown(socket.SHUT_RDWR)

        def upload(self, far: socket.socket) -> None:
            with suppress(OSError, ValueError):
                while data := self.rfile.read1():
                    far.sendall(data)
                far.shutdown(socket.SHUT_RDWR)

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads, request_queue_size = True, 128

    with Server(str(path), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"unix://{path}"
        finally:
            server.shutdown()
            path.unlink()
