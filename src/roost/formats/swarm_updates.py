"""A Swarm service's update settings as a rollout, whether from a stack file or from the API."""

from roost.formats.rules import RuleSet
from roost.model import Apart, Origin, Predicate
from roost.model.rollout import Pace, PaceFix, Portion, Rollout


def swarm_rollout(
    order: str | None,
    parallelism: int,
    rules: RuleSet,
    itself: Predicate,
    origin: Origin,
    *,
    is_global: bool,
) -> Rollout:
    at_once = Portion(parallelism) if parallelism > 0 else Portion(100, is_percent=True)
    stop_first = Pace(Portion(0), at_once)
    starts_first = order == "start-first"
    return Rollout(
        pace=Pace(at_once, Portion(0)) if starts_first else stop_first,
        tied_to_node=is_global,
        # Of the rules between tasks, only a service's cap on itself holds throughout an update.
        heeded=tuple(
            rule
            for rule in rules.rules
            if isinstance(rule, Apart) and (rule.selector, rule.weight) == (itself, None)
        ),
        origin=origin.saying("order: start-first" if starts_first else "order: stop-first"),
        fixes=(PaceFix(stop_first, "set `order: stop-first` under update_config"),) * starts_first,
    )
