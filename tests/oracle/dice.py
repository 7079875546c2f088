"""Random choices, and the small vocabulary that makes random objects bear on one another."""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
TOPOLOGIES = (HOST, ZONE, ZONE, "rack")
NODE_NAMES = tuple(f"node-{index}" for index in range(12))
NODE_LABELS = {
    ZONE: ("east", "west", "north"),
    "rack": ("r1", "r2", "r3", ""),
    "disk": ("ssd", "hdd", "SSD"),
    "cores": ("2", "8", "08", "16", "many", "2.5", "9223372036854775808"),
}
POD_LABELS = {"app": ("web", "db", "cache"), "tier": ("front", "back", ""), "rev": ("1", "2")}
NAMESPACES = ("default", "shop", "batch")
NAMESPACE_LABELS = {"team": ("red", "blue"), "stage": ("prod", "test")}
TAINT_KEYS = ("dedicated", "example.com/gpu")
TAINT_VALUES = ("ml", "web", "")
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
GPU = "example.com/gpu"
HUGE_PAGES = "hugepages-2Mi"


class Dice(Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def some(self, options: Sequence[T], most: int = 2) -> list[T]:
        """At least one of the options, with no repeats."""
        return self.sample(options, self.randint(1, min(most, len(options))))

    def few(self) -> range:
        """Usually one turn of a loop, sometimes two."""
        return range(self.choice((1, 1, 2)))

    def labels(self, vocabulary: dict[str, tuple[str, ...]], presence: float) -> dict[str, str]:
        return {
            key: self.choice(values) for key, values in vocabulary.items() if self.chance(presence)
        }

    def namespace(self) -> str:
        """Mostly the same one, since most rules stop at their namespace."""
        return self.choices(NAMESPACES, (6, 2, 1))[0]
