"""`docker system df`, in the shape that it had before API 1.52 and the one that it has since."""

from collections.abc import Callable
from functools import partial
from typing import Any

from roost.backends.gateway import images, volumes
from roost.backends.gateway.api.shared import as_listed
from roost.backends.gateway.gateway import Gateway
from roost.backends.gateway.http.messages import HttpRequest, Reply, json_reply

_Entries = list[dict[str, Any]]


async def disk_usage(gateway: Gateway, request: HttpRequest) -> Reply:
    """Sizes are summed over the engines; an image that several have is listed and counted once."""
    fleet = gateway.fleet
    fleet.any_up()
    total: dict[str, Any] = {}
    asking = fleet.each(lambda engine: engine.link.ask(request), patience=None)
    for engine, reply in (await request.while_attended(asking)).items():
        if reply.status != 200:
            return reply
        usage = reply.json()
        _rework(usage, "Container", partial(as_listed, fleet, engine))
        _rework(usage, "Volume", lambda listed: [volumes.shown(each) for each in listed])
        total = _summed(total, usage)
    await fleet.refresh("images")
    await images.study(fleet)
    _rework(total, "Image", partial(images.merged_list, fleet))
    if summary := total.get("ImageUsage"):
        listed = images.merged_list(fleet, [each for e in fleet.up() for each in e.images])
        summary["TotalCount"] = len(listed)
        summary["ActiveCount"] = sum(each["Containers"] > 0 for each in listed)
    return json_reply(total)


def _rework(usage: dict[str, Any], kind: str, change: Callable[[_Entries], _Entries]) -> None:
    for holder, key in ((usage, f"{kind}s"), (usage.get(f"{kind}Usage") or {}, "Items")):
        if key in holder:
            holder[key] = change(holder[key] or [])


def _summed(one: Any, other: Any) -> Any:
    if one is None or other is None:
        return other if one is None else one
    if isinstance(one, dict):
        return {key: _summed(one.get(key), other.get(key)) for key in one | other}
    return one + other if isinstance(one, int | list) else one
