"""The ways to pick other work by its labels and namespace."""

from collections.abc import Mapping
from dataclasses import dataclass

from roost.intent import checks
from roost.intent.labels import Condition, Match, conditions_in


@dataclass(frozen=True)
class Namespaces:
    """Those with one of the `names`; or, with none, those that pass the `tests`."""

    names: tuple[str, ...] = ()
    tests: tuple[Condition, ...] = ()

    @staticmethod
    def named(*names: str) -> "Namespaces":
        if not names:
            raise ValueError("Namespaces.named needs at least one name.")
        return Namespaces(tuple(checks.dns_label(name, "A namespace") for name in names))

    @staticmethod
    def labeled(*tests: Mapping[str, str] | Match) -> "Namespaces":
        return Namespaces(tests=conditions_in(tests, "Namespaces.labeled", Match))

    @staticmethod
    def all() -> "Namespaces":
        return Namespaces()

    def __str__(self) -> str:
        if self.names:
            return ",".join(self.names)
        return (
            f"namespaces with {','.join(map(str, self.tests))}" if self.tests else "any namespace"
        )


@dataclass(frozen=True)
class Pods:
    """Replicas of any workload. With no `namespaces`, those in that of the rule's own workload."""

    tests: tuple[Condition, ...] = ()
    namespaces: Namespaces | None = None

    def __post_init__(self) -> None:
        if self.namespaces is not None:
            checks.instance(self.namespaces, Namespaces, "namespaces", 'Try Namespaces.named("a").')

    @staticmethod
    def labeled(*tests: Mapping[str, str] | Match, namespaces: Namespaces | None = None) -> "Pods":
        return Pods(conditions_in(tests, "Pods.labeled", Match), namespaces)

    @staticmethod
    def all(*, namespaces: Namespaces | None = None) -> "Pods":
        return Pods((), namespaces)

    def __str__(self) -> str:
        picked = f"pods with {','.join(map(str, self.tests))}" if self.tests else "any pod"
        return f"{picked} in {self.namespaces}" if self.namespaces else picked
