"""A TLS front and an sshd on loopback, each in front of one lab engine."""

import asyncio
import os
import shlex
import shutil
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from roost.clients.http.streams import SocketStream
from roost.clients.http.tls import TlsStream
from tests.labs import wait_for
from tests.labs.docker import Spawned
from tests.labs.programs import installing, run, unpack_debs


def make_certificates(folder: Path) -> Path:
    """An authority, a client under Docker's file names, and a server for 127.0.0.1."""
    folder.mkdir()
    new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()  # noqa: SIM905
    run(*new, "-subj", "/CN=authority", "-keyout", folder / "ca.key", "-out", folder / "ca.pem")
    signed = [*new, "-CA", folder / "ca.pem", "-CAkey", folder / "ca.key"]
    signed += ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"]
    for key, certificate in (("key.pem", "cert.pem"), ("server.key", "server.pem")):
        run(*signed, "-subj", f"/CN={key}", "-keyout", folder / key, "-out", folder / certificate)
    return folder


@contextmanager
def tcp_front(engine: Path, certificates: Path | None):
    """Relays to the engine, with TLS that demands a client's certificate. Yields its URL."""
    context = None
    if certificates:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
        context.load_verify_locations(certificates / "ca.pem")
        context.verify_mode = ssl.CERT_REQUIRED

    async def copy(source, target):
        while data := await source.read():
            await target.write(data)
        await target.write_eof()

    async def relay(reader, writer):
        outer = SocketStream(reader, writer)
        inner = SocketStream(*await asyncio.open_unix_connection(engine))
        with suppress(OSError, asyncio.CancelledError):
            client = await TlsStream.start(outer, context) if context else outer
            await asyncio.gather(copy(client, inner), copy(inner, client))
        outer.close()
        inner.close()

    async def serve():
        server = await asyncio.start_server(relay, sock=listener)
        await asyncio.to_thread(finished.wait)
        server.close()

    listener, finished = socket.create_server(("127.0.0.1", 0)), threading.Event()
    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        finished.set()
        thread.join()


@contextmanager
def sshd(folder: Path, environ: dict[str, str]):
    """Yields a port, and a PATH whose `ssh` reads only this folder's keys and configuration."""
    programs = _unpack_openssh()
    for key in ("host_key", "user_key"):
        run(_program(programs, "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    session = " ".join(f'"{k}={environ[k]}"' for k in ("PATH", "DOCKER_HOST", "DOCKER_CONFIG"))
    files = {
        "passwd": f"root:*:0:0::{folder}:/bin/sh\nsshd:*:999:65534::/run/sshd:/bin/false\n",
        "known_hosts": f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}",
        "sshd_config": f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nPidFile none\n"
        f"AuthorizedKeysFile {folder}/user_key.pub\nAuthenticationMethods publickey\n"
        f"StrictModes no\nKexAlgorithms curve25519-sha256\nSetEnv {session}\n",
        "ssh_config": f"Host Manager\n HostName 127.0.0.1\n Port {port}\n"
        f"Host *\n IdentityFile {folder}/user_key\n IdentityAgent none\n BatchMode yes\n"
        f" UserKnownHostsFile {folder}/known_hosts\n GlobalKnownHostsFile /dev/null\n",
        "ssh": f'#!/bin/sh\nexec {_program(programs, "ssh")} -F {folder}/ssh_config "$@"\n',
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    (folder / "ssh").chmod(0o755)
    # sshd wants an account and a folder of its own, which it gets in its own mount namespace.
    script = (
        "mount -t tmpfs -o mode=755 tmpfs /run && mkdir /run/sshd"
        f" && mount --bind {shlex.quote(str(folder))}/passwd /etc/passwd"
        f" && exec {_program(programs, 'sshd')} -D -e -f {shlex.quote(str(folder))}/sshd_config"
    )
    libraries = ":".join(map(str, programs.glob("usr/lib/*-linux-*")))
    server = Spawned(
        ["unshare", "--mount", "sh", "-c", script],
        folder / "log",
        env={"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": libraries},
    )
    try:
        wait_for(lambda: "listening" in server.output() or server.poll() is not None, "sshd")
        assert server.poll() is None, server.output()
        yield port, f"{folder}:{environ['PATH']}"
    finally:
        server.end()


def _program(unpacked: Path, name: str) -> str:
    return shutil.which(name, path=f"{unpacked}/usr/bin:{unpacked}/usr/sbin:/usr/bin:/usr/sbin")


def _unpack_openssh() -> Path:
    with installing("ssh", with_micromamba=False) as cache:
        if not (cache / "ready").exists():
            unpack_debs(cache, "openssh-server")
            (cache / "ready").touch()
    return cache / "root"
