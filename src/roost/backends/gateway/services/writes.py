"""Decides whether a write to a service is roost's business, and makes it."""

from typing import Any

import msgspec

from roost.backends.gateway import versions
from roost.backends.gateway.errors import ApiError, insist_on_bounds
from roost.backends.gateway.http.link import Link
from roost.backends.gateway.http.messages import HttpRequest, Reply, json_reply
from roost.backends.gateway.naming import new_name
from roost.backends.gateway.services.deploy_job import DeployJob, Send
from roost.backends.gateway.services.pending import PendingDeploys, fingerprint
from roost.backends.swarm import history
from roost.backends.swarm.deploy import Submission
from roost.backends.swarm.errors import Outdated, Unsafe
from roost.backends.swarm.rollback import login_for
from roost.backends.swarm.shared_state import read_shared_state
from roost.backends.swarm.view import workload_name
from roost.backends.swarm.writer import PullAuth
from roost.formats.docker_json import Service
from roost.formats.docker_json.overlays import FENCE_LABEL, STEERING_LABEL, Spec
from roost.formats.docker_json.services import has_written_rules
from roost.model import InputError

_STALE = json_reply({"message": "rpc error: code = Unknown desc = update out of sequence"}, 500)
_ATTEMPTS = 5
_MOST_REPLICAS = 10_000  # Other requests wait while a service is planned.
_FIRST_API_WITH_LIMITS = (1, 40)
_BOUNDED = (
    "Labels",
    *(f"TaskTemplate.ContainerSpec.{field}" for field in ("Labels", "Env", "Mounts")),
    *(f"TaskTemplate.Placement.{field}" for field in ("Constraints", "Preferences")),
)


class ServiceWrite:
    """One request. Only the write of its own spec carries its headers and its query."""

    def __init__(self, deploys: PendingDeploys, link: Link, request: HttpRequest) -> None:
        self._deploys, self._link, self._request = deploys, link, request
        self._client = deploys.session.client
        self._pull = PullAuth()

    async def create(self, sent: Spec) -> Reply:
        # A fence needs the name before Docker would make one up.
        submission = _submission({**sent, "Name": sent.get("Name") or new_name()})
        if not await self._is_concerned(submission):
            return await self._ask(sent)
        async with self._deploys.admission:
            job = await self._begin(submission, None, self._ask_with_extras)
        return await job.answer() if job else await self._ask(submission.spec)

    async def update(self, reference: str, sent: Spec) -> Reply:
        version = self._request.query.get("version", "")
        if not version.isdecimal() or (found := await self._find(reference)) is None:
            return await self._ask(sent)  # For Docker's own error.
        is_ours = self._is_ours(found)
        if self._request.query.get("rollback") == "previous":
            if not is_ours and not await self._is_concerned(_submission(found["Spec"])):
                _insist_on_safe_rollback(found)
                return await self._ask(sent)
            sent, is_ours = await self._previous(found), True
            await self._choose_login(found, sent)
        submission = _submission({"Name": found["Spec"]["Name"], **sent}, found["Spec"])
        if not is_ours and not await self._is_concerned(submission, found["ID"]):
            if not self._deploys.is_current(found, version):
                return _STALE
            if _has_placement(found["Spec"]) and not _has_placement(sent):
                sent = submission.spec  # The manager would crash, and again at each start.
            return await self._ask(sent, found)
        async with self._deploys.admission:
            found = await self._find(found["ID"])
            if found is None or not self._deploys.is_current(found, version):
                return _STALE
            checked = found
            if refusal := await self._refusal_before_scaling_down(found, submission.spec):
                return refusal
            job = await self._begin(submission, found, lambda spec: self._replace(checked, spec))
        return await job.answer() if job else await self._ask(submission.spec, found)

    async def _refusal_before_scaling_down(self, found: dict[str, Any], spec: Spec) -> Reply | None:
        """Surplus tasks go before the spec is written, and must not go for one that is refused.

        Docker has no dry run, but it checks all else before it sees that a version is stale.
        """
        if _count(spec) >= _count(found["Spec"]) or self._request.query.get("rollback"):
            return None
        reply = await self._ask(spec, {**found, "Version": {"Index": 0}})
        return None if b"update out of sequence" in reply.body else reply

    async def _begin(
        self, submission: Submission, found: dict[str, Any] | None, send: Send
    ) -> DeployJob | None:
        """`None` if Docker is sure to refuse the spec, and so nothing may be done for it."""
        view, name = await self._deploys.session.look(), submission.spec["Name"]
        key = submission.key(submission.short_name)
        if found is None:
            if any(each.spec.name.lower() == name.lower() for each in view.services.values()):
                return None
            if key in view.services:
                other = view.services[key].spec.name
                raise ApiError(409, f"rules could not tell {name} from {other}: both are {key}")
        elif name != found["Spec"]["Name"] or _mode(submission.spec) != _mode(found["Spec"]):
            return None
        elif key != workload_name(msgspec.convert(found, Service)):
            raise ApiError(400, f"{name} has rules, and so can't change its stack; make it anew")
        if _count(submission.spec) > _MOST_REPLICAS:
            raise ApiError(400, f"roost places at most {_MOST_REPLICAS:,} replicas of a service")
        try:
            shared = await read_shared_state(self._client)
        except Unsafe as error:
            raise ApiError(409, str(error)) from None
        job = DeployJob(self._deploys.session, submission, view, shared, send)
        await self._deploys.begin(job)
        return job

    async def _replace(self, checked: dict[str, Any], spec: Spec) -> Reply:
        """Roost's own writes since the check, and Swarm's, have changed the version."""
        for _ in range(_ATTEMPTS):
            found = await self._find(checked["ID"])
            if found is None or _uncounted(found["Spec"]) != _uncounted(checked["Spec"]):
                break
            if not _has_placement(found["Spec"]) and "Job" not in _mode(spec):
                # Keeps out of `PreviousSpec` a spec that would crash the manager in a rollback.
                await self._deploys.session.writer.change_service(
                    found["ID"], lambda same: same, during_update=True, even_if_same=True
                )
                continue
            if self._request.query.get("rollback") == "previous":
                await self._choose_login(found, spec)  # Scaling down may have cost Swarm the login.
            reply = await self._ask_with_extras(spec, found)
            if reply.status < 300 or b"update out of sequence" not in reply.body:
                return reply
        return _STALE

    async def _ask_with_extras(self, spec: Spec, found: dict[str, Any] | None = None) -> Reply:
        spoken = versions.numbers(self._request.version.removeprefix("/v"))
        if spoken and spoken < _FIRST_API_WITH_LIMITS:
            self._request.version = "/v1.40"  # Or Docker would drop a fence's `MaxReplicas`.
        return await self._ask(spec, found)

    async def _ask(self, spec: Spec, found: dict[str, Any] | None = None) -> Reply:
        if found is None:
            return await self._link.ask(self._request, json=spec)
        query = {**self._request.query, "version": str(found["Version"]["Index"])}
        if query.get("rollback") == "previous":
            del query["rollback"]  # The spec is the earlier one already.
            query = {**query, "registryAuthFrom": "spec", **self._pull.query}
            added = [(name.lower().encode(), value.encode()) for name, value in self._pull.headers]
            self._request.headers = [*self._request.headers, *added]
        path = f"/services/{found['ID']}/update"
        return await self._link.ask(self._request, path=path, query=query, json=spec)

    async def _find(self, reference: str) -> dict[str, Any] | None:
        try:
            return await self._deploys.session.writer.inspect(reference)
        except Outdated:
            return None

    async def _previous(self, found: dict[str, Any]) -> Spec:
        """Steering overwrites Swarm's own `PreviousSpec`."""
        try:
            previous = await history.previous_spec(self._client, found)
        except Unsafe as error:
            raise ApiError(409, str(error)) from None
        if previous is None:
            raise ApiError(400, f"service {found['Spec']['Name']} does not have a previous spec")
        # A different count would restart tasks that are as they should be.
        forced = found["Spec"]["TaskTemplate"].get("ForceUpdate", 0)
        previous["TaskTemplate"]["ForceUpdate"] = forced
        return previous

    async def _choose_login(self, found: dict[str, Any], previous: Spec) -> None:
        """Swarm would pull the earlier image with the present login, which may be another's."""
        try:
            if not self._request.header("x-registry-auth"):
                self._pull = await login_for(self._client, found, previous, None)
        except Unsafe as error:
            raise ApiError(409, str(error)) from None

    def _is_ours(self, found: dict[str, Any]) -> bool:
        spec = msgspec.convert(found, Service).spec
        is_marked = not {FENCE_LABEL, STEERING_LABEL}.isdisjoint(spec.labels or ())
        return is_marked or has_written_rules(spec) or self._deploys.is_busy_with(spec.name)

    async def _is_concerned(self, submission: Submission, own_id: str = "") -> bool:
        if submission.carriers:
            return True
        services = msgspec.convert(await self._client.get("/services") or [], list[Service])
        return any(submission.is_selected_by(each) for each in services if each.id != own_id)


def _submission(sent: Spec, running: Spec | None = None) -> Submission:
    insist_on_bounds(sent, _BOUNDED)
    try:
        return Submission(sent, running)
    except InputError as error:
        rule = f"roost can't read the rule `{error.origin.text}`: " if error.origin.text else ""
        raise ApiError(400, rule + error.problem) from None


def _insist_on_safe_rollback(found: dict[str, Any]) -> None:
    previous = found.get("PreviousSpec")
    if previous and _has_placement(found["Spec"]) and not _has_placement(previous):
        raise ApiError(
            409,
            "the previous spec has no `Placement`, and a rollback to it would crash the manager; "
            f"use `roost rollback {found['Spec']['Name']}`",
        )


def _has_placement(spec: Spec) -> bool:
    return (spec.get("TaskTemplate") or {}).get("Placement") is not None


def _mode(spec: Spec) -> str:
    others = ("Global", "ReplicatedJob", "GlobalJob")
    return next((mode for mode in others if mode in spec.get("Mode", ())), "Replicated")


def _count(spec: Spec) -> int:
    return int(((spec.get("Mode") or {}).get("Replicated") or {}).get("Replicas") or 0)


def _uncounted(spec: Spec) -> str:
    return fingerprint({**spec, "Mode": None})
