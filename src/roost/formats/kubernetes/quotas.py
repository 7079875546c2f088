"""What a pod, and the claims made for it, take of their namespace's ResourceQuotas."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from roost.formats.kubernetes.catalogue import Catalogue
from roost.formats.kubernetes.objects import Claim, PodSpec, ResourceQuota, ScopeTest
from roost.formats.kubernetes.places import UNWRITTEN
from roost.formats.kubernetes.quantities import model_amount, read_quantities
from roost.formats.kubernetes.resources import read_limit_ranges, total_limits, with_defaults
from roost.model import CPU, MEMORY, Request
from roost.model.admission import Charge, Quota, Refusal
from roost.model.findings import OVER_QUOTA


class NamespaceQuotas:
    def __init__(self, catalogue: Catalogue, namespace: str) -> None:
        self._catalogue = catalogue
        self._ranges = read_limit_ranges(catalogue.limit_ranges.get(namespace, {}).values())
        claims = (claim for (home, _), claim in catalogue.claims.items() if home == namespace)
        used = self._storage(claims)
        self._quotas: list[tuple[ResourceQuota, str, Quota]] = []
        for name, (item, place) in catalogue.quotas[namespace].items():
            for key, amount in read_quantities(item.spec.hard, place, "spec", "hard").items():
                resource = key.removeprefix("requests.").removeprefix("limits.")
                text = f"ResourceQuota {name} with {key} {item.spec.hard[key]}"
                origin = place.origin(text, "spec", "hard", key)
                fix = f"raise {key} in the quota, or ask for less"
                left = model_amount(resource, amount) - used[key]
                quota = Quota(f"{namespace}/{name}/{key}", resource, left, OVER_QUOTA, origin, fix)
                self._quotas.append((item, key, quota))

    def charges(
        self, spec: PodSpec, requests: Sequence[Request], claims: Sequence[Claim], *, admitted: bool
    ) -> tuple[tuple[Charge, ...], Refusal | None]:
        """With the refusal of a pod that doesn't say what a quota counts."""
        ranges = () if admitted else self._ranges
        takes = self._storage(claims) + Counter({"count/pods": 1})
        for request in requests:
            takes[request.resource] = takes[f"requests.{request.resource}"] = request.amount
        for resource, amount in total_limits(spec, ranges).items():
            takes[f"limits.{resource}"] = model_amount(resource, amount)
        scopes = self._scopes(spec, has_amounts=bool(takes[CPU] or takes[MEMORY]))
        charges, refusal = [], None
        for item, key, quota in self._quotas:
            tests = (*map(ScopeTest, item.spec.scopes), *item.spec.scope_selector.match_expressions)
            if not all(_passes(test, scopes.get(test.scope_name)) for test in tests):
                continue
            if takes[key]:
                charges.append(Charge(quota, takes[key]))
            if admitted or spec.resources or quota.resource not in (CPU, MEMORY):
                continue
            section = "limits" if key.startswith("limits.") else "requests"
            for container in *spec.init_containers, *spec.containers:
                if quota.resource not in with_defaults(container, ranges)[section]:
                    why = f"the container {container.name} doesn't give {section}.{quota.resource}"
                    fix = f"set resources.{section}.{quota.resource} in it, or in a LimitRange"
                    refusal = Refusal(OVER_QUOTA, quota.origin, why, fix)
        return tuple(charges), refusal

    def refusal_of(self, claims: Sequence[Claim]) -> Refusal | None:
        """These are among the namespace's claims, which may add up to more than a quota."""
        takes = self._storage(claims)
        over = (quota for _, key, quota in self._quotas if quota.limit < 0 and takes[key])
        why = "its claim can't be made, since the namespace's claims add up to more"
        return next((Refusal(OVER_QUOTA, each.origin, why, each.fix) for each in over), None)

    def _storage(self, claims: Iterable[Claim]) -> Counter[str]:
        takes: Counter[str] = Counter()
        for claim in claims:
            size = read_quantities(claim.spec.resources.requests, UNWRITTEN).get("storage", 0)
            name = claim.spec.storage_class_name or self._catalogue.default_storage_class
            takes["count/persistentvolumeclaims"] += 1
            for prefix in "", f"{name}.storageclass.storage.k8s.io/":
                takes[f"{prefix}persistentvolumeclaims"] += 1
                takes[f"{prefix}requests.storage"] += model_amount("storage", size)
        return takes

    def _scopes(self, spec: PodSpec, *, has_amounts: bool) -> dict[str, str]:
        """Those that the pod is in, each with its value."""
        ends = spec.active_deadline_seconds is not None
        scopes = {
            "Terminating" if ends else "NotTerminating": "",
            "NotBestEffort" if has_amounts else "BestEffort": "",
        }
        if name := spec.priority_class_name or self._catalogue.default_priority_class:
            scopes["PriorityClass"] = name
        if b'"namespace' in msgspec.json.encode(spec.affinity):
            scopes["CrossNamespacePodAffinity"] = ""
        return scopes


def _passes(test: ScopeTest, value: str | None) -> bool:
    is_in = value in test.values if test.operator in ("In", "NotIn") else value is not None
    return is_in == (test.operator in ("In", "Exists"))
