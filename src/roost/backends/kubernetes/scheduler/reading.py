"""A cohort of pods as a workload of the model."""

import time

from msgspec.structs import replace

from roost.backends.kubernetes.scheduler.assignments import Cohort, Role
from roost.formats.kubernetes.catalogue import Catalogue
from roost.formats.kubernetes.objects import Affinity, PodObject, PodSpec
from roost.formats.kubernetes.pods import Identity, PodReader
from roost.formats.kubernetes.unsupported import unsupported
from roost.model import PODS, InputError, Mode, Not, On, OneOf, Origin, Request, WorkloadInfo, keys
from roost.model.volumes import one_node_rule

_MOST_REMEMBERED = 10_000
_EVERY_SLOT = Request(PODS, 2**32)


def claim_names(pod: PodObject) -> list[str]:
    return [
        claim.claim_name if claim else f"{pod.metadata.name}-{volume.name}"
        for volume in pod.spec.volumes
        if (claim := volume.persistent_volume_claim) or volume.ephemeral
    ]


class CohortReader:
    def __init__(self, catalogue: Catalogue) -> None:
        self._pods, self._reads = PodReader(catalogue), 0

    def read(self, cohort: Cohort) -> WorkloadInfo:
        """Also sets the cohort's `fault`."""
        self._reads += 1
        if not self._reads % _MOST_REMEMBERED:
            self._pods = PodReader(self._pods.catalogue)
        cohort.fault = unsupported(cohort.pod) or ""
        try:
            workload = self._read(cohort, cohort.pod.spec)
        except InputError as error:
            cohort.fault = f"roost can't read the pod: {error.problem}"
            workload = self._read_what_others_must_heed(cohort)
        rules = workload.rules
        if cohort.owner.kind != "StatefulSet":  # Each of whose pods has claims of its own.
            rules += tuple(map(one_node_rule, workload.single_node_volumes))
        cohort.barred = {n: until for n, until in cohort.barred.items() if until > time.monotonic()}
        if cohort.barred:
            elsewhere = Not(OneOf(keys.NODE_NAME, frozenset(cohort.barred)))
            rules += (On(elsewhere, None, Origin("its claims"), "they got no volume there"),)
        is_leaving = cohort.role is Role.REPLACEMENT or bool(cohort.pod.metadata.deletion_timestamp)
        return replace(
            workload, mode=Mode.REPLICATED, rules=rules, quorum=None, terminating=is_leaving
        )

    def _read(self, cohort: Cohort, spec: PodSpec) -> WorkloadInfo:
        namespace, kind, name = cohort.owner
        identity = Identity(f"{namespace}/{name}", kind, namespace)
        pod = replace(cohort.pod, spec=spec)
        # With no replica to place, namespace selectors keep their documented meaning.
        return self._pods.read(pod, identity, [], admitted=True, replicas=0)

    def _read_what_others_must_heed(self, cohort: Cohort) -> WorkloadInfo:
        """A newer API server may send what can't be read. Failing this too, the node is full."""
        spec = cohort.pod.spec
        affinity = spec.affinity and Affinity(pod_anti_affinity=spec.affinity.pod_anti_affinity)
        plain = replace(spec, affinity=affinity, tolerations=(), topology_spread_constraints=())
        try:
            return self._read(cohort, plain)
        except InputError:
            return replace(self._read(cohort, PodSpec()), requests=(_EVERY_SLOT,))
