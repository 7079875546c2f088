"""Which version of Docker's API the gateway offers, where its engines differ."""

from roost.backends.gateway.engines import Engine
from roost.backends.gateway.fleet import Fleet

_WITH_NO_ENGINE = "1.44"  # The oldest that Engine 29 and its client take.


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdecimal())


def newest_of(engine: Engine) -> tuple[int, ...]:
    return numbers(engine.client.api_version)


def offered(fleet: Fleet) -> str:
    """An engine that is down counts too, since a client keeps the version that it was told."""
    spoken = {engine.client.api_version for engine in fleet.engines.values()} - {""}
    return min(spoken, key=numbers, default=_WITH_NO_ENGINE)


def oldest_taken(fleet: Fleet) -> str:
    """By every engine. Empty if none has said."""
    return max((engine.oldest_api for engine in fleet.engines.values()), key=numbers, default="")


def must_be_named(fleet: Fleet) -> bool:
    """Whether engines would answer a call that has no version in different shapes, and needn't."""
    spoken = {engine.client.api_version for engine in fleet.engines.values()} - {""}
    return len(spoken) > 1 and not mismatch(fleet)


def mismatch(fleet: Fleet) -> str | None:
    """Why calls will fail on some engine, whichever version a client speaks."""
    newest, oldest = offered(fleet), oldest_taken(fleet)
    if numbers(oldest) <= numbers(newest):
        return None
    engines = fleet.engines.values()
    old = next(engine.name for engine in engines if engine.client.api_version == newest)
    new = next(engine.name for engine in engines if engine.oldest_api == oldest)
    return (
        f"{old} speaks Docker's API only up to {newest}, and {new} only from {oldest}. Upgrade "
        f"{old}, or start dockerd on {new} with DOCKER_MIN_API_VERSION={newest}"
    )
