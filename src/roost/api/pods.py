"""The ways to pick other work by its labels and namespace."""

from collections.abc import Mapping
from dataclasses import dataclass

from roost.api import checks
from roost.api.labels import Condition, Match, conditions_in


@dataclass(frozen=True)
class Namespaces:
    """Those with one of the `names`, and also those that pass the `tests`. With neither, all."""

    names: tuple[str, ...] = ()
    tests: tuple[Condition, ...] = ()

    def __post_init__(self) -> None:
        hint = "Describe namespaces with Namespaces.named, .labeled, .either or .all."
        checks.tuple_of(self.names, str, hint)
        checks.tuple_of(self.tests, Condition, hint)

    @staticmethod
    def named(*names: str) -> "Namespaces":
        if not names:
            raise ValueError("Namespaces.named needs at least one name.")
        return Namespaces(tuple(dict.fromkeys(checks.dns_label(n, "A namespace") for n in names)))

    @staticmethod
    def labeled(*tests: Mapping[str, str] | Match) -> "Namespaces":
        return Namespaces(tests=conditions_in(tests, "Namespaces.labeled", Match))

    @staticmethod
    def either(*choices: "Namespaces") -> "Namespaces":
        """Those that fit at least one of these, of which only one may go by labels."""
        if not choices:
            raise ValueError("Namespaces.either needs at least one description of namespaces.")
        for each in choices:
            checks.instance(each, Namespaces, "Each argument of Namespaces.either")
        if Namespaces.all() in choices:
            return Namespaces.all()
        labeled = {each.tests for each in choices if each.tests}
        if len(labeled) > 1:
            raise ValueError(
                "Namespaces.either takes only one Namespaces.labeled. "
                'For several values of a label, use Label("team").is_in([…]).'
            )
        names = dict.fromkeys(name for each in choices for name in each.names)
        return Namespaces(tuple(names), labeled.pop() if labeled else ())

    @staticmethod
    def all() -> "Namespaces":
        return Namespaces()

    def __str__(self) -> str:
        labeled = [f"namespaces with {','.join(map(str, self.tests))}"] if self.tests else []
        return " or ".join([*self.names, *labeled]) or "any namespace"


@dataclass(frozen=True)
class Pods:
    """Replicas of any workload. With no `namespaces`, those in that of the rule's own workload."""

    tests: tuple[Condition, ...] = ()
    namespaces: Namespaces | None = None

    def __post_init__(self) -> None:
        checks.tuple_of(self.tests, Condition, "Describe pods with Pods.labeled or Pods.all.")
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
