"""All of a Compose service but its rules about nodes and peers."""

import math
from decimal import Decimal

from roost import model
from roost.api import container
from roost.api.compose.rules import cannot
from roost.api.kubernetes.pod_spec import Json, pod_in, pod_spec_path
from roost.api.kubernetes.writing import bare_manifest
from roost.api.manifests.loaded import Loaded
from roost.api.nodes import TaintedNode
from roost.api.verbs import Placeable
from roost.api.workloads import OWN_LABEL, Written
from roost.formats.compose.resources import GPU
from roost.formats.compose.schema import RULES_KEY
from roost.formats.kubernetes.quantities import model_amount, thousandths
from roost.formats.rules import RULES_LABEL
from roost.formats.rules.classic import KINDS_BY_LABEL, LABELS_BY_KIND
from roost.formats.rules.entries import MOST
from roost.formats.rules.writer import RuleWriter
from roost.model import Origin, RuleReason

_UNITS = (("G", 2**30), ("M", 2**20), ("K", 2**10), ("", 1))
_MODES = {"DaemonSet": "global", "Job": "replicated-job"}
_PLAIN_SCHEDULERS = ("default-scheduler", "roost")
_LOSSES = {
    "Pod": "a Swarm replaces its task when it is lost",
    "StatefulSet": "its replicas get no lasting names or volumes of their own, and start together",
}


def origin_of(workload: Placeable) -> Origin:
    return Origin(f"{workload.kind} {workload}", workload._file, workload._line)


class ServiceWriter:
    def __init__(
        self, workload: Placeable, meant: model.WorkloadInfo, doubts: list[RuleReason]
    ) -> None:
        self._workload, self._meant, self._doubts = workload, meant, doubts
        self._origin = origin_of(workload)
        manifest = bare_manifest(workload, None)
        self._controls: Json = manifest["spec"]
        self._pod = pod_in(manifest)

    def service(self, rules: RuleWriter) -> Json:
        kind, spec = self._workload.kind, self._pod["spec"]
        if kind == "CronJob":
            raise cannot(self._origin, "a Swarm starts nothing by a schedule")
        if kind in _LOSSES:
            self._doubt(_LOSSES[kind])
        if (scheduler := spec.get("schedulerName")) and scheduler not in _PLAIN_SCHEDULERS:
            self._doubt(f"the scheduler {scheduler} is left out, since a Swarm has only one")
        if spec.get("nodeName"):
            self._doubt("nodeName passes over the node's taints, and a constraint doesn't")
        if not (image := spec["containers"][0].get("image")):
            raise cannot(self._origin, "its first container has no image")
        self._add_tolerations(rules)
        self._add_priority_and_move(rules)
        deploy = {
            "mode": _MODES.get(kind),
            "replicas": self._replicas(),
            "placement": rules.placement,
            "resources": self._resources(),
            "update_config": self._update(),
            "restart_policy": {"condition": "on-failure"} if kind == "Job" else None,
        }
        return _given(
            {
                "image": image,
                **self._process(),
                "labels": self._labels(),
                "ports": self._ports(),
                "deploy": _given(deploy),
                RULES_KEY: rules.entries,
            }
        )

    def _process(self) -> Json:
        if not isinstance(self._workload, Written):
            return {}  # A manifest's environment may hold secrets, and refers to other objects.
        template = self._workload._template
        for name in template.env:
            if ":" in name and name.partition(":")[0] in LABELS_BY_KIND:
                raise cannot(self._origin, f"the variable {name} would be read as a rule")
        # Swarm takes a variable's value for a Go template.
        environment = {name: text.replace("{{", '{{"{{"}}') for name, text in template.env.items()}
        return {"entrypoint": list(template.command), "environment": environment}

    def _labels(self) -> Json:
        labels = (self._pod.get("metadata") or {}).get("labels") or {}
        for name in labels.keys() & {RULES_LABEL, *KINDS_BY_LABEL}:
            raise cannot(self._origin, f"the label {name} would be read as a rule")
        is_written = isinstance(self._workload, Written)
        return {k: v for k, v in labels.items() if not (is_written and k == OWN_LABEL)}

    def _replicas(self) -> int | None:
        if self._workload.kind == "DaemonSet":
            return None
        count = self._meant.replicas
        if (
            self._workload.kind == "Job"
            and count
            and (self._controls.get("completions") or 0) > count
        ):
            raise cannot(self._origin, "a job in a Compose file runs all its completions at once")
        is_unsaid = (
            self._workload.kind not in ("Job", "Pod") and self._controls.get("replicas") is None
        )
        return None if is_unsaid else count

    def _resources(self) -> Json | None:
        reservations: Json = {}
        for request in self._meant.requests:
            name, amount = request.resource, request.amount
            if name in (model.CPU, model.MEMORY):
                reservations |= _amount(name, amount)
            elif "/" in name:
                spec = {"kind": GPU if name == container.GPU else name, "value": amount}
                generic = reservations.setdefault("generic_resources", [])
                generic.append({"discrete_resource_spec": spec})
            elif name != model.PODS:
                self._doubt(f"its request for {name} is left out, since a Swarm books none")
        return _given({"reservations": reservations, "limits": self._limits()})

    def _limits(self) -> Json:
        """Only of a workload that is wholly written here, since they don't bear on placement."""
        written = self._workload._template.limits if isinstance(self._workload, Written) else {}
        limits: Json = {}
        for name, quantity in written.items():
            if name in (model.CPU, model.MEMORY):
                limits |= _amount(name, model_amount(name, thousandths(quantity)))
            elif "/" not in name:
                self._doubt(f"its limit on {name} is left out, since a Swarm has none")
        return limits

    def _ports(self) -> list[Json]:
        targets = {
            (port.get("hostPort"), str(port.get("protocol") or "TCP").lower()): port[
                "containerPort"
            ]
            for each in self._pod["spec"]["containers"]
            for port in each.get("ports") or ()
            if "containerPort" in port
        }
        ports = {}
        for port in self._meant.ports:
            if port.address:
                self._doubt(f"a Swarm opens port {port.number} on every address of the node")
            key = port.number, port.protocol
            ports[key] = {
                "target": targets.get(key, port.number),
                "published": port.number,
                "protocol": port.protocol,
                "mode": "host",
            }
        return list(ports.values())

    def _update(self) -> Json | None:
        """Where nothing is said, Swarm stops one replica at a time, which can never jam.

        A manifest's only replica had no gap in a rollout, and is given none, unless it has data.
        """
        strategy = self._controls.get("strategy") or self._controls.get("updateStrategy") or {}
        if strategy.get("type") == "Recreate":
            self._doubt("a Swarm replaces all replicas at once, but may start one before all stop")
            return {"parallelism": 0, "order": "stop-first"}
        if strategy.get("type") == "OnDelete":
            self._doubt("a Swarm replaces replicas as soon as the service changes")
        is_deployment = self._workload.kind == "Deployment"
        if not (limits := strategy.get("rollingUpdate")):
            volumes = self._pod["spec"].get("volumes") or ()
            has_data = any(
                "persistentVolumeClaim" in each or "hostPath" in each for each in volumes
            )
            is_lone = is_deployment and self._meant.replicas == 1 and not has_data
            return (
                {"order": "start-first"} if is_lone and isinstance(self._workload, Loaded) else None
            )
        surge = math.ceil(self._count(limits.get("maxSurge", "25%" if is_deployment else 0)))
        missing = int(self._count(limits.get("maxUnavailable", "25%" if is_deployment else 1)))
        if missing or not surge:
            return {"parallelism": missing or 1, "order": "stop-first"}
        return {"parallelism": surge, "order": "start-first"}

    def _count(self, limit: object) -> float:
        number = str(limit or 0).removesuffix("%")
        if not (number.isascii() and number.isdigit()):
            raise cannot(self._origin, f"`{limit}` in its update is no number or share")
        if not str(limit).endswith("%") or not int(number):
            return int(number)
        if self._workload.kind == "DaemonSet":
            self._doubt(f"a Swarm can't update {limit} of the nodes, so it takes one at a time")
            return 1
        return int(number) * self._meant.replicas / 100

    def _add_tolerations(self, rules: RuleWriter) -> None:
        """Those written, and not the ones that Kubernetes adds for taints that a Swarm lacks."""
        for index, each in enumerate(self._pod["spec"].get("tolerations") or ()):
            assert isinstance(self._workload, Loaded)
            found = self._workload._found
            path = (*found.path, *pod_spec_path(found.manifest), "tolerations", index)
            origin = found.document.origin(f"toleration {each.get('key') or 'of any taint'}", path)
            value = None if each.get("operator") == "Exists" else each.get("value") or ""
            said = each.get("key"), value, each.get("effect"), each.get("tolerationSeconds")
            self._tolerate(rules, origin, *said)
        for rule in self._workload.rules:
            if isinstance(node := rule.subject, TaintedNode):
                effect = node.effect.value if node.effect else None
                origin = Origin(str(rule), rule.file, rule.line)
                self._tolerate(rules, origin, node.key, node.value, effect, node.evict_after)

    def _tolerate(
        self,
        rules: RuleWriter,
        origin: Origin,
        key: str | None,
        value: str | None,
        effect: str | None,
        seconds: int | None,
    ) -> None:
        if not key:
            raise cannot(origin, "`tolerate` needs a taint's key")
        if seconds is not None:
            why = f"the taint is tolerated for good, not for {seconds} s"
            self._doubts.append(RuleReason(origin, why))
        rules.add_toleration(
            model.Toleration(key, value, model.TaintEffect(effect) if effect else None)
        )

    def _add_priority_and_move(self, rules: RuleWriter) -> None:
        name = isinstance(self._workload, Written) and self._workload._template.priority_class
        if name and not self._meant.priority:
            self._doubt(f"the priority class {name} is left out; give priority= a number")
        if self._meant.priority:
            rules.entries.append({"priority": max(self._meant.priority, -MOST)})
        if self._meant.move is model.MovePolicy.NEVER and self._workload.kind != "DaemonSet":
            rules.entries.append({"move": model.MovePolicy.NEVER.value})

    def _doubt(self, why: str) -> None:
        self._doubts.append(RuleReason(self._origin, why))


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value or value == 0}


def _amount(resource: str, amount: int) -> Json:
    if resource == model.CPU:
        return {"cpus": f"{(Decimal(amount) / model.NANO).normalize():f}"}
    unit, size = next(each for each in _UNITS if amount % each[1] == 0)
    return {"memory": f"{amount // size}{unit}"}
