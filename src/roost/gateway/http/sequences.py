"""The ways to frame a stream of JSON objects, of which a client may choose one."""

from contextlib import suppress

RECORD_SEPARATOR = b"\x1e"
_PLAIN = "application/json"
_PREFIXES = {
    "application/jsonl": b"",
    "application/x-ndjson": b"",
    "application/json-seq": RECORD_SEPARATOR,
}


def negotiate(accept: str) -> tuple[str, bytes]:
    """The content type for that `Accept` header, and what goes before each line."""
    weights = {}
    for offer in accept.lower().replace(" ", "").split(","):
        kind, _, weight = offer.partition(";q=")
        with suppress(ValueError):
            weights[kind] = float(weight or 1)
    taken = [kind for kind in _PREFIXES if weights.get(kind, 0) > 0]
    best = max(taken, key=weights.__getitem__, default=_PLAIN)
    return best, _PREFIXES.get(best, b"")
