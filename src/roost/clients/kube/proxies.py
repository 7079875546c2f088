"""Which HTTP proxy stands before a server, and a tunnel through it."""

import base64
import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from roost.clients.http.connection import HttpConnection
from roost.clients.http.errors import BadEndpoint, why_broken
from roost.clients.http.streams import Stream, dial

PROXY_FORMS = "http://HOST:PORT; roost can't use a SOCKS or https:// proxy"
_URL = re.compile(r"https?://[!-~]+")


def is_usable_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        return bool(_URL.fullmatch(url) and parts.hostname and port_of(parts) and not parts.query)
    except ValueError:
        return False


def is_usable_proxy(url: str) -> bool:
    return url.startswith("http://") and is_usable_url(url)


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def proxy_from(environ: Mapping[str, str], server: str) -> str:
    """The proxy that kubectl would take from the environment, or ""."""

    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.lower()) or ""

    url = urlsplit(server)
    name = f"{url.scheme.upper()}_PROXY"
    exempt = f"localhost,127.0.0.0/8,::1,{variable('NO_PROXY')}".lower().split(",")
    if not (proxy := variable(name)) or any(_covers(each.strip(), url) for each in exempt):
        return ""
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not is_usable_proxy(proxy):
        raise BadEndpoint(f"{name} must be {PROXY_FORMS}.")
    return proxy


def _covers(entry: str, url: SplitResult) -> bool:
    host = url.hostname or ""
    entry = entry.removesuffix(f":{port_of(url)}").strip("[]")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (entry in ("*", host) or host.endswith(f".{entry}"))


async def tunnel(proxy: str, host: str, port: int) -> Stream:
    """Raises an `OSError` that names the proxy, but not its password."""
    url = urlsplit(proxy)
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    headers = [("Host", target)]
    if url.username:
        login = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
        headers.append(("Proxy-Authorization", f"Basic {base64.b64encode(login).decode()}"))
    try:
        connection = HttpConnection(await dial(url.hostname or "", port_of(url)))
        try:
            request = h11.Request(method="CONNECT", target=target, headers=headers)
            response = await connection.ask(request)
            if response.status_code >= 300:
                raise OSError(f"it refused with status {response.status_code}")
        except BaseException:
            connection.close()
            raise
    except (OSError, h11.RemoteProtocolError) as error:
        raise OSError(f"the proxy {url.netloc.rpartition('@')[2]}: {why_broken(error)}") from None
    return connection.stream
