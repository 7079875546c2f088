"""Times the real kube-scheduler, in its default configuration, on a queue that is already full."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from benchmarks.mix import Object
from tests.labs import KubeLab, wait_for

ALGORITHM_SECONDS = "scheduler_scheduling_algorithm_duration_seconds_sum"
ATTEMPTS = "scheduler_scheduling_algorithm_duration_seconds_count"
BOUND = 'scheduler_schedule_attempts_total{profile="default-scheduler",result="scheduled"}'
GIVEN_UP = 'scheduler_pending_pods{queue="unschedulable"}'


@dataclass(frozen=True)
class SchedulerRun:
    pods: int
    attempts: int
    algorithm_seconds: float
    """Filtering and scoring alone: no start-up, no queueing and no binding."""
    wall_seconds: float
    """From the start of its process to the last binding."""

    @property
    def algorithm_rate(self) -> float:
        # By attempts, so that a pod that was tried too early doesn't count against it.
        return self.attempts / self.algorithm_seconds

    @property
    def wall_rate(self) -> float:
        return self.pods / self.wall_seconds

    @property
    def best_rate(self) -> float:
        return max(self.algorithm_rate, self.wall_rate)


def pods_of(lab: KubeLab, deployments: list[Object], *, bare: bool) -> Iterator[Object]:
    """Makes each Deployment's ReplicaSet as it goes, since no controller runs in the lab.

    kube-scheduler spreads a ReplicaSet's pods over nodes, as roost does; bare pods spare it that.
    """
    for deployment in deployments:
        template = deployment["spec"]["template"]
        owners = []
        if not bare:
            owner = lab.api.create({**deployment, "kind": "ReplicaSet"})
            name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
            kind = {"apiVersion": "apps/v1", "kind": "ReplicaSet"}
            owners = [{**kind, "name": name, "uid": uid, "controller": True}]
        for replica in range(deployment["spec"]["replicas"]):
            metadata = {
                **template["metadata"],
                "name": f"{deployment['metadata']['name']}-{replica}",
                "namespace": deployment["metadata"]["namespace"],
                "ownerReferences": owners,
            }
            yield {**template, "apiVersion": "v1", "kind": "Pod", "metadata": metadata}


def fill_queue(
    lab: KubeLab,
    nodes: list[Object],
    deployments: list[Object],
    most_pods: int | None = None,
    *,
    bare: bool = False,
) -> list[Object]:
    for name in {deployment["metadata"]["namespace"] for deployment in deployments}:
        lab.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    lab.api.create_all(nodes)
    pods = list(islice(pods_of(lab, deployments, bare=bare), most_pods))
    lab.api.create_all(pods)
    return pods


def time_scheduler(
    nodes: list[Object],
    deployments: list[Object],
    most_pods: int,
    folder: Path,
    *,
    bare: bool = False,
) -> SchedulerRun:
    with KubeLab(folder) as lab:
        pods = fill_queue(lab, nodes, deployments, most_pods, bare=bare)
        started = time.perf_counter()
        lab.start_scheduler()
        # Each look at the metrics takes processor time from what is being measured.
        wait_for(
            lambda: lab.scheduler_metrics().get(BOUND, 0) >= len(pods),
            f"kube-scheduler to bind {len(pods)} pods",
            timeout=120 + len(pods) / 4,
            longest_pause=1,
        )
        wall_seconds = time.perf_counter() - started
        metrics = lab.scheduler_metrics()
    return SchedulerRun(len(pods), int(metrics[ATTEMPTS]), metrics[ALGORITHM_SECONDS], wall_seconds)


def count_placed(nodes: list[Object], deployments: list[Object], folder: Path) -> int:
    """How many pods it has bound once it has tried each, and has none left to try."""
    with KubeLab(folder) as lab:
        pods = fill_queue(lab, nodes, deployments)
        lab.start_scheduler()

        def when_settled() -> dict[str, float] | None:
            metrics = lab.scheduler_metrics()
            return (
                metrics if metrics.get(BOUND, 0) + metrics.get(GIVEN_UP, 0) >= len(pods) else None
            )

        return int(wait_for(when_settled, "every pod's turn", timeout=900, longest_pause=1)[BOUND])
