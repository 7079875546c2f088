"""A link to an engine that a test can cut or slow, while the engine and its containers run on."""

import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class Cable:
    """Passes on what arrives at its own socket, `url`, for as long as the test process lives."""

    def __init__(self, engine: Path, path: Path) -> None:
        self.url, self._engine = f"unix://{path}", engine
        self._is_whole = threading.Event()
        self._is_whole.set()
        self._slowed, self._seconds = re.compile(b""), 0.0
        self._hold: tuple[re.Pattern[bytes], threading.Event] | None = None
        self.delayed = 0
        """How many requests were slowed or held."""
        self._listener = socket.socket(socket.AF_UNIX)
        path.unlink(missing_ok=True)
        self._listener.bind(str(path))
        self._listener.listen(256)
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Both ends hear nothing. What was sent meanwhile is lost, with its connection."""
        self._is_whole.clear()

    def slow(self, seconds: float, requests: str = r"GET \S*/containers/json") -> None:
        self._slowed, self._seconds = re.compile(requests.encode()), seconds

    @contextmanager
    def holding(self, requests: str) -> Iterator[None]:
        """Those requests reach the engine only when the block ends."""
        self._hold = re.compile(requests.encode()), (ended := threading.Event())
        try:
            yield
        finally:
            self._hold = None
            ended.set()

    def mend(self) -> None:
        self._seconds = 0
        self._is_whole.set()

    def _accept(self) -> None:
        while True:
            near, far = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
            threading.Thread(target=self._serve, args=(near, far), daemon=True).start()

    def _serve(self, near: socket.socket, far: socket.socket) -> None:
        with near, far, suppress(OSError):
            far.connect(str(self._engine))
            answering = threading.Thread(target=self._pump, args=(far, near), daemon=True)
            answering.start()
            self._pump(near, far)
            answering.join()

    def _pump(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self._is_whole.is_set():
                if self._seconds and self._slowed.match(data):
                    self.delayed += 1
                    time.sleep(self._seconds)
                if (hold := self._hold) and hold[0].match(data):
                    self.delayed += 1
                    hold[1].wait()
                target.sendall(data)
            if not data and self._is_whole.is_set():
                target.shutdown(socket.SHUT_WR)
                return
        self._is_whole.wait()
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def cables_to(lab) -> dict[str, Cable]:
    return {n: Cable(lab.socket_path(n), lab.folder / f"cable-{n}.sock") for n in lab.names}
