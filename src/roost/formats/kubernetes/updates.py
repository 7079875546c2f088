"""A controller's update strategy, as a rollout."""

import re
from functools import cache

from msgspec.structs import replace

from roost.formats.kubernetes.controllers import REVISION_LABEL, TEMPLATE_HASH_LABEL
from roost.formats.kubernetes.decoding import DecodedObject
from roost.formats.kubernetes.objects import Controller, RollingUpdate, UpdateStrategy
from roost.formats.kubernetes.places import UNWRITTEN, Place
from roost.model import keys
from roost.model.rollout import ONE_STOPS_FIRST, Pace, PaceFix, Portion, Rollout

_PERCENT = re.compile(r"([0-9]{1,9})%")
_ALL_STOP_FIRST = Pace(Portion(0), Portion(100, is_percent=True))
_RECREATE = PaceFix(
    _ALL_STOP_FIRST, "set `strategy: {type: Recreate}`, which stops every pod first"
)
_NO_SURGE = PaceFix(
    ONE_STOPS_FIRST, "set `maxSurge: 0` and `maxUnavailable: 1` under updateStrategy.rollingUpdate"
)
_SKEW_FIX = f"add `matchLabelKeys: [{TEMPLATE_HASH_LABEL}]` to the constraint"
_REVISION = keys.LABEL + REVISION_LABEL
_UNSTATED = UpdateStrategy()
_DEFAULTS = RollingUpdate()


def read_rollout(entry: DecodedObject) -> Rollout | None:
    """`None` where a new template doesn't replace all the pods by itself."""
    if not isinstance(entry.item, Controller):
        return None
    spec = entry.item.spec
    if entry.template_place is not None:
        return (
            _of_argo(spec.strategy, entry.place.at("spec", "strategy")) if spec.strategy else None
        )
    if entry.kind == "Deployment":
        return _of_deployment(spec.strategy or _UNSTATED, entry.place.at("spec", "strategy"))
    if entry.kind not in ("StatefulSet", "DaemonSet"):
        return None
    strategy, place = spec.update_strategy or _UNSTATED, entry.place.at("spec", "updateStrategy")
    limits = strategy.rolling_update or _DEFAULTS
    if entry.kind == "StatefulSet" and strategy.type == "Recreate":
        origin = place.origin("type: Recreate")
        return Rollout(pace=_ALL_STOP_FIRST, revision_key=_REVISION, origin=origin)
    if not _is_rolling(strategy, "OnDelete", place) or limits.partition:
        return None
    is_daemon = entry.kind == "DaemonSet"
    pace, text = ONE_STOPS_FIRST, "one pod at a time"
    if is_daemon:
        pace, text = _pace(limits, 0, 1, place, rounds_up=True)
    return Rollout(
        pace=pace,
        tied_to_node=is_daemon,
        revision_key=_REVISION,
        origin=place.origin(text),
        fixes=(_NO_SURGE,) if is_daemon else (),
    )


def _of_deployment(strategy: UpdateStrategy, place: Place) -> Rollout:
    if strategy is _UNSTATED and place is not UNWRITTEN:
        usual = _usual_rollout()
        return replace(usual, origin=place.origin(usual.origin.text))
    pace, text = _ALL_STOP_FIRST, "type: Recreate"
    if _is_rolling(strategy, "Recreate", place):
        pace, text = _pace(strategy.rolling_update or _DEFAULTS, "25%", "25%", place)
    one = PaceFix(
        Pace(pace.surge, Portion(1)), "set `maxUnavailable: 1` under strategy.rollingUpdate"
    )
    return Rollout(
        pace=pace,
        revision_key=keys.LABEL + TEMPLATE_HASH_LABEL,
        crowded_first=True,
        origin=place.origin(text),
        fixes=(one, _RECREATE),
        skew_fix=_SKEW_FIX,
    )


@cache
def _usual_rollout() -> Rollout:
    return _of_deployment(_UNSTATED, UNWRITTEN)


def _of_argo(strategy: UpdateStrategy, place: Place) -> Rollout:
    pace, text = Pace(Portion(100, is_percent=True), Portion(0)), "blueGreen"
    if strategy.blue_green is None:
        pace, text = _pace(strategy.canary or _DEFAULTS, "25%", "25%", place)
    one = PaceFix(Pace(pace.surge, Portion(1)), "set `maxUnavailable: 1` under strategy.canary")
    fixes = (one,) * (strategy.blue_green is None)
    return Rollout(pace=pace, crowded_first=True, origin=place.origin(text), fixes=fixes)


def _is_rolling(strategy: UpdateStrategy, other: str, place: Place) -> bool:
    if strategy.type and strategy.type not in ("RollingUpdate", other):
        raise place.not_one_of("type", strategy.type, ("RollingUpdate", other))
    return strategy.type != other


def _pace(
    limits: RollingUpdate,
    surge: int | str,
    unavailable: int | str,
    place: Place,
    *,
    rounds_up: bool = False,
) -> tuple[Pace, str]:
    """`surge` and `unavailable` are the defaults, and `rounds_up` is for the second."""
    surge = surge if limits.max_surge is None else limits.max_surge
    unavailable = unavailable if limits.max_unavailable is None else limits.max_unavailable
    pace = Pace(
        read_portion(surge, "maxSurge", place.at("rollingUpdate"), rounds_up=True),
        read_portion(unavailable, "maxUnavailable", place.at("rollingUpdate"), rounds_up=rounds_up),
    )
    if not pace.surge.amount and not pace.unavailable.amount:
        raise place.error("maxSurge and maxUnavailable can't both be 0", "rollingUpdate")
    text = f"maxSurge {surge}, maxUnavailable {unavailable}"
    return pace, f"{text} by default" if limits == _DEFAULTS else text


def read_portion(value: int | str, field: str, place: Place, *, rounds_up: bool) -> Portion:
    if isinstance(value, int) and value >= 0:
        return Portion(value)
    if isinstance(value, str) and (percent := _PERCENT.fullmatch(value)):
        return Portion(int(percent[1]), True, rounds_up)
    problem = f"{field} takes a whole number from 0, or a percentage such as 25%, not {value!r}"
    raise place.error(problem, field)
