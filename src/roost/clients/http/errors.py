"""What can go wrong in reaching any server."""

import os
import re
import socket
import ssl

import h11
import msgspec

UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
"""What decoding JSON may raise."""


class BadEndpoint(ValueError):
    """An address or a context that can't be used, whatever state the server is in."""


class Unreachable(Exception):
    """No usable answer came. If the request was a write, it may still have been made."""


def without_secrets(url: str) -> str:
    """For a message. The URL may be malformed, so all that could be a login or a query goes."""
    url = re.sub(r"^(\w+://)?.*@", r"\1...@", url, flags=re.DOTALL)
    return re.sub(r"([?#]).+", r"\1...", url, flags=re.DOTALL)


def why_broken(error: OSError | h11.ProtocolError) -> str:
    if isinstance(error, h11.ProtocolError):
        return "its answer was cut short, or is not HTTP"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}".rstrip(".")
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {(error.reason or str(error)).lower().replace('_', ' ')}"
    if isinstance(error, socket.gaierror):
        return str(error.strerror)
    return os.strerror(error.errno) if error.errno else str(error).rstrip(".")
