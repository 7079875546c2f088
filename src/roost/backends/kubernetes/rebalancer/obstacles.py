"""Why evicting a pod now would not be known to bring its like to a chosen node."""

from collections import Counter
from collections.abc import Mapping, Sequence

from roost.engine.state.capacity import amount_in
from roost.formats.kubernetes.controllers import REPLICATED_KINDS, REVISION_LABEL, Owner
from roost.formats.kubernetes.decoding import DecodedObject
from roost.formats.kubernetes.objects import Controller, PodObject
from roost.formats.kubernetes.pods import Identity, PodReader
from roost.formats.kubernetes.unsupported import GROUP_LABEL, unsupported
from roost.model import InputError, MovePolicy, Stay, WorkloadInfo
from roost.model.admission import Quota

MAKERS = (*REPLICATED_KINDS, "Job")
_SCHEDULER = "roost"


def maker_of(pod: PodObject) -> Owner:
    """Its controller, or the pod itself if it has none or is static."""
    metadata, controller = pod.metadata, pod.metadata.controller
    if controller is None or controller.kind == "Node":
        return Owner(metadata.namespace, "Pod", metadata.name)
    return Owner(metadata.namespace, controller.kind, controller.name)


def is_ready(pod: PodObject) -> bool:
    return any(each.type == "Ready" and each.status == "True" for each in pod.status.conditions)


class Obstacles:
    """Each method gives a reason, or "" if there is none."""

    def __init__(self, controllers: Mapping[Owner, DecodedObject], reader: PodReader) -> None:
        self._controllers, self._reader = controllers, reader

    def of_pod(self, pod: PodObject) -> str:
        if pod.spec.scheduler_name != _SCHEDULER:
            return f"its scheduler is {pod.spec.scheduler_name}, which would choose for itself"
        if GROUP_LABEL in pod.metadata.labels:
            return "it is one of a group"
        maker, controller = maker_of(pod), self._controller_of(pod)
        if controller is None or (template := controller.spec.template) is None:
            return f"roost can't tell what its {maker.kind} would replace it with"
        if controller.metadata.deletion_timestamp:
            return f"its {maker.kind} is being deleted"
        spec = template.spec
        if spec.scheduler_name != _SCHEDULER:
            return f"its {maker.kind} now names the scheduler {spec.scheduler_name}"
        if spec.node_name or spec.scheduling_gates:
            return f"its {maker.kind} sets {'nodeName' if spec.node_name else 'schedulingGates'}"
        revision = pod.metadata.labels.get(REVISION_LABEL)
        if maker.kind == "StatefulSet" and revision != controller.status.update_revision:
            return "its StatefulSet has a newer revision"
        return unsupported(pod) or unsupported(template) or ""

    def of_any_scheduler(self, pod: PodObject) -> tuple[Stay, str] | None:
        """What keeps it even from a move to wherever it is put."""
        controller = self._controller_of(pod)
        if controller and controller.spec.template and controller.spec.template.spec.node_name:
            return (
                Stay.MARKED,
                f"its {maker_of(pod).kind} sets nodeName, so it would come straight back",
            )
        return (Stay.MARKED, "it is one of a group") if GROUP_LABEL in pod.metadata.labels else None

    def lacks_pods(self, pods: Sequence[PodObject]) -> bool:
        staying = [pod for pod in pods if not pod.metadata.deletion_timestamp]
        controller = self._controller_of((staying or pods)[0])
        return controller is not None and len(staying) < (controller.spec.replicas or 0)

    def of_replacement(self, pod: PodObject, workload: WorkloadInfo, used: Counter[Quota]) -> str:
        """It is made from the template, and admitted afresh. `used` is what all pods take."""
        controller = self._controller_of(pod)
        if controller is None or controller.spec.template is None:
            return ""
        identity = Identity(workload.name, workload.kind, pod.metadata.namespace)
        try:
            new = self._reader.read(controller.spec.template, identity, [], admitted=False)
        except InputError as error:
            return f"its replacement would be refused: {error.problem}"
        if new.refusal:
            return f"its replacement would be refused: {new.refusal.why}"
        for request in new.requests:
            if request.amount > amount_in(workload.requests, request.resource):
                return f"its replacement would ask for more {request.resource} than it has now"
        own = Counter({charge.quota: charge.amount for charge in workload.charges})
        for quota, amount in (own | Counter({c.quota: c.amount for c in new.charges})).items():
            freed = 0 if workload.move is MovePolicy.START_FIRST else own[quota]
            if used[quota] - freed + amount > quota.limit:
                return f"the {quota.origin.text} has no room for its replacement"
        return ""

    def of_family(self, pods: Sequence[PodObject]) -> str:
        """`pods` are all those of one outermost owner."""
        staying = [pod for pod in pods if not pod.metadata.deletion_timestamp]
        if len({maker_of(pod) for pod in staying}) > 1:
            return "it is being rolled out"
        controller = self._controller_of(staying[0]) if staying else None
        if controller is not None and controller.spec.replicas != len(staying):
            return "it doesn't have the number of pods that it wants"
        if not all(is_ready(pod) for pod in staying if pod.spec.node_name):
            return "not all its pods are ready"
        return ""

    def _controller_of(self, pod: PodObject) -> Controller | None:
        entry = self._controllers.get(maker_of(pod))
        return entry.item if entry and isinstance(entry.item, Controller) else None
