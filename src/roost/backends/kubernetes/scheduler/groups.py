"""Pods that are bound only when all of their group fit."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable

from roost.backends.kubernetes.scheduler.assignments import Cohort, Role
from roost.backends.kubernetes.scheduler.cluster import WatchedCluster
from roost.backends.kubernetes.scheduler.pods import KnownPod
from roost.engine.search.batch import Gang
from roost.formats.kubernetes.objects import PodObject
from roost.formats.kubernetes.unsupported import GROUP_LABEL, GROUP_SIZE_LABEL
from roost.model.wording import count_of

GroupName = tuple[str, str]
Unit = GroupName | KnownPod
"""What is placed as a whole: a group, or a pod that is in none."""


def group_of(pod: KnownPod) -> GroupName | None:
    return group_of_cohort(pod.cohort)


def unit_of(pod: KnownPod) -> Unit:
    return group_of(pod) or pod


def group_of_cohort(cohort: Cohort) -> GroupName | None:
    name = cohort.pod.metadata.labels.get(GROUP_LABEL)
    return None if name is None else (cohort.owner.namespace, name)


class Groups:
    """Those of some pending pods. Members that are bound or have succeeded count too."""

    def __init__(self, pods: Iterable[KnownPod], cluster: WatchedCluster) -> None:
        self._members: dict[GroupName, list[KnownPod]] = defaultdict(list)
        for pod in pods:
            if group := group_of(pod):
                self._members[group].append(pod)
        self._bound = Counter[GroupName | None]()
        for cohort, placed in cluster.engine.occupancy.replicas.items() if self._members else ():
            if cohort.role is Role.POD and not cohort.pod.metadata.deletion_timestamp:
                self._bound[group_of_cohort(cohort)] += sum(placed.values())
        succeeded: dict[GroupName, list[PodObject]] = defaultdict(list)
        for item in cluster.finished_members.items.values() if self._members else ():
            succeeded[item.metadata.namespace, item.metadata.labels[GROUP_LABEL]].append(item)
        for group, members in self._members.items():
            # An earlier run may have had the same name, but not the same controller.
            owners = {pod.controller for pod in members}
            if any(item.metadata.controller in owners for item in succeeded[group]):
                self._bound[group] += len(succeeded[group])
        self._sizes: dict[GroupName, int] = {}
        self._faults = {group: self._fault(group) for group in self._members}

    def fault(self, pod: KnownPod) -> str | None:
        """Why it can't be planned yet."""
        if group := group_of(pod):
            return self._faults[group]
        if GROUP_SIZE_LABEL in pod.cohort.pod.metadata.labels:
            return f"the pod has the label {GROUP_SIZE_LABEL}, but not {GROUP_LABEL}"
        return None

    def gangs(self, pods: Iterable[KnownPod]) -> list[Gang[Cohort]]:
        members: dict[GroupName, dict[Cohort, None]] = defaultdict(dict)
        for pod in pods:
            if group := group_of(pod):
                members[group][pod.cohort] = None
        return [Gang(cohorts, self.quorum(group)) for group, cohorts in members.items()]

    def short_among(self, pods: Iterable[KnownPod]) -> set[GroupName]:
        """The groups that have some of these, but too few."""
        counts = Counter(filter(None, map(group_of, pods)))
        return {group for group, count in counts.items() if count < self.quorum(group)}

    def quorum(self, group: GroupName) -> int:
        return self._sizes.get(group, sys.maxsize) - self._bound[group]

    def _fault(self, group: GroupName) -> str | None:
        members = self._members[group]
        sizes = {pod.cohort.pod.metadata.labels.get(GROUP_SIZE_LABEL, "") for pod in members}
        if len(sizes) > 1 or not (size := min(sizes)).isdigit() or len(size) > 9 or not int(size):
            found = ", ".join(sorted(each or "none" for each in sizes))
            wanted = f"one whole number from 1 up in {GROUP_SIZE_LABEL}"
            return f"group {group[1]} needs {wanted}, not {found}"
        self._sizes[group] = int(size)
        usable = sum(not pod.cohort.fault for pod in members)
        if (missing := self.quorum(group) - usable) > 0:
            return f"group {group[1]} waits for {count_of(missing, 'more pod')}, to make {size}"
        return None
