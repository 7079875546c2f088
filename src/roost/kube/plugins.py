"""Runs a kubeconfig's `exec` plugin, and reads the credentials that it prints."""

import asyncio
import base64
import os
from contextlib import suppress
from datetime import datetime
from subprocess import DEVNULL, PIPE

import msgspec
from msgspec import Struct

from roost.kube.settings import Cluster, Plugin
from roost.runtime import time_limit
from roost.wire.errors import UNREADABLE

# Long enough to log in with a browser.
_MOST_SECONDS = 300


class Issued(Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(Struct, rename="camel"):
    api_version: str
    status: Issued


async def run_plugin(plugin: Plugin, cluster: Cluster) -> Issued:
    """Raises an `OSError` that never quotes its output. Its standard error is the user's."""
    name = f"the credential plugin `{plugin.command}`"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise OSError(f"{name} needs a terminal")
    environ = {**plugin.environ, "KUBERNETES_EXEC_INFO": _request(plugin, cluster, interactive)}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.arguments,
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
            env=environ,
        )
    except OSError as error:
        raise OSError(
            f"{name} can't be run: {error.strerror}. {plugin.install_hint}".strip()
        ) from None
    try:
        async with time_limit(_MOST_SECONDS):
            output, _ = await process.communicate()
    except TimeoutError:
        raise OSError(f"{name} did not finish in {_MOST_SECONDS} seconds") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise OSError(f"{name} failed with exit code {process.returncode}")
    try:
        answer = msgspec.json.decode(output, type=_ExecCredential)
    except UNREADABLE:
        raise OSError(f"{name} did not print an ExecCredential") from None
    issued = answer.status
    if answer.api_version != plugin.api_version:
        raise OSError(f"{name} did not answer in {plugin.api_version}")
    if not issued.token and not (issued.client_certificate_data and issued.client_key_data):
        raise OSError(f"{name} gave neither a token nor a certificate with its key")
    return issued


def _request(plugin: Plugin, cluster: Cluster, interactive: bool) -> str:
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.wants_cluster:
        authority = cluster.authority.read() if cluster.authority else b""
        facts = {
            "server": cluster.server,
            "tls-server-name": cluster.server_name,
            "insecure-skip-tls-verify": not cluster.verify,
            "certificate-authority-data": base64.b64encode(authority).decode(),
            "proxy-url": cluster.proxy,
            "config": cluster.plugin_settings,
        }
        spec["cluster"] = {key: value for key, value in facts.items() if value}
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    return msgspec.json.encode(request, enc_hook=str).decode()
