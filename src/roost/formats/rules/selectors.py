"""How a rule picks the replicas of one service."""

from roost.model import Predicate, equals, keys


def workload_key(stack: str, service: str) -> str:
    """A service's value of `keys.WORKLOAD`. A service in no stack has the stack ""."""
    return f"{stack}/{service}" if stack else service


def service_selector(stack: str, service: str) -> Predicate:
    return equals(keys.WORKLOAD, workload_key(stack, service))
