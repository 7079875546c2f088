"""Opens a stream to an endpoint: a socket, TLS, or the user's own `ssh` with its settings."""

import asyncio
import shlex
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress
from typing import Self

from roost.clients.docker.endpoint import Address, Endpoint, Tls
from roost.clients.http.streams import SocketStream, Stream, dial
from roost.clients.http.tls import TlsStream
from roost.formats.credentials import masked

# Ctrl-C reaches every process of the terminal, and roost still needs ssh to undo its steering.
_DEAF_TO_INTERRUPTS = ("/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh")
_OPTIONS = ("-T", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=15")
_COMPLAINT_BYTES = 2000
_SECONDS_TO_EXIT = 1


def ssh_arguments(address: Address) -> list[str]:
    user = ["-l", address.user] if address.user else []
    port = ["-p", str(address.port)] if address.port else []
    engine = [f"--host=unix://{address.path}"] if address.path else []
    remote = shlex.join(["docker", *engine, "system", "dial-stdio"])
    return [*_OPTIONS, *user, *port, "--", address.host, remote]


class SshStream:
    """Made by `start`."""

    def __init__(
        self, process: subprocess.Popen[bytes], stdin: Stream, stdout: Stream, stderr: Stream
    ) -> None:
        self._process = process
        self._stdin, self._stdout, self._stderr = stdin, stdout, stderr
        self._has_answered = False
        self._complaint = b""
        self._listener = asyncio.create_task(self._keep_complaint())

    @classmethod
    async def start(cls, address: Address) -> Self:
        program = shutil.which("ssh")
        if program is None:
            raise OSError("the `ssh` command is not installed")
        ours: list[Stream] = []
        theirs: list[socket.socket] = []
        with ExitStack() as always, ExitStack() as on_failure:
            for _ in ("stdin", "stdout", "stderr"):
                near, far = socket.socketpair()
                theirs.append(always.enter_context(far))
                ours.append(SocketStream(*await asyncio.open_unix_connection(sock=near)))
                on_failure.callback(ours[-1].close)
            stdin, stdout, stderr = (end.fileno() for end in theirs)
            command = [*_DEAF_TO_INTERRUPTS, program, *ssh_arguments(address)]
            process = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr)
            on_failure.pop_all()
        return cls(process, *ours)

    async def read(self) -> bytes:
        data = await self._stdout.read()
        if not data and not self._has_answered:
            raise await self._failure()
        self._has_answered = True
        return data

    async def write(self, data: bytes) -> None:
        try:
            await self._stdin.write(data)
        except OSError:
            raise await self._failure() from None

    async def write_eof(self) -> None:
        await self._stdin.write_eof()

    def close(self) -> None:
        for stream in (self._stdin, self._stdout, self._stderr):
            stream.close()
        self._process.terminate()  # Asked for a password, ssh must get to restore the terminal.
        try:
            self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    async def _keep_complaint(self) -> None:
        with suppress(OSError):
            while data := await self._stderr.read():
                self._complaint = (self._complaint + data)[-_COMPLAINT_BYTES:]

    async def _failure(self) -> ConnectionError:
        await asyncio.wait([self._listener], timeout=_SECONDS_TO_EXIT)
        last_lines = self._complaint.decode(errors="replace").strip().splitlines()[-2:]
        return ConnectionError(masked(" ".join(last_lines)) or "ssh ended and did not say why")


async def connect(endpoint: Endpoint) -> Stream:
    """Raises `OSError`. It has no time limit of its own."""
    address = endpoint.address
    if address.scheme == "unix":
        return SocketStream(*await asyncio.open_unix_connection(address.path))
    if address.scheme == "ssh":
        return await SshStream.start(address)
    # Read for each connection, so that a long-lived process picks up renewed certificates.
    context = _client_context(endpoint.tls) if endpoint.tls else None
    stream = await dial(address.host, address.port)
    return await TlsStream.start(stream, context, address.host) if context else stream


def _client_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    files = tls.authority
    try:
        if not tls.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif tls.authority:
            context.load_verify_locations(tls.authority)
        else:
            context.load_default_certs()
        if tls.certificate:
            files = f"{tls.certificate} with {tls.key or 'no key'}"
            context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise OSError(f"{files} can't be used: {error.strerror}") from None
    return context
