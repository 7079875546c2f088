"""Requests to an API server: where it serves each kind, and how it refuses."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Self
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from roost.clients.http.caller import Answer, Call, Caller
from roost.clients.http.pool import Pool
from roost.clients.kube.credentials import Access
from roost.runtime import log

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

_MOST_TRIES = 10
_LONGEST_PAUSE = 30
_MOST_WARNINGS = 100
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')
_GROUPS = {
    "apps/v1": ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ControllerRevision"),
    "batch/v1": ("Job", "CronJob"),
    "storage.k8s.io/v1": ("StorageClass", "CSINode", "CSIDriver"),
    "autoscaling/v2": ("HorizontalPodAutoscaler",),
    "resource.k8s.io/v1": ("DeviceClass", "ResourceSlice"),
    "scheduling.k8s.io/v1": ("PriorityClass",),
    "node.k8s.io/v1": ("RuntimeClass",),
    "policy/v1": ("PodDisruptionBudget",),
    "coordination.k8s.io/v1": ("Lease",),
    "karpenter.sh/v1": ("NodePool",),
    "events.k8s.io/v1": ("Event",),
}
_VERSIONS = {kind: version for version, kinds in _GROUPS.items() for kind in kinds}


class KubeError(Exception):
    """The API server answered, and refused."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message

    def __str__(self) -> str:
        return self.message


def refusal(call: Call, answer: Answer) -> KubeError:
    # A proxy's error page may quote the request.
    if token := dict(call.headers).get("Authorization", "").removeprefix("Bearer "):
        answer = answer._replace(body=answer.body.replace(token.encode(), b"..."))
    silence = f"the API server answered with status {answer.status}"
    return KubeError(answer.status, answer.complaint() or silence)


class KubeClient:
    """Tasks may share it. Raises `KubeError` or `Unreachable`. `timeout` is the longest silence."""

    def __init__(self, access: Access, timeout: float = 70) -> None:
        self.access = access
        self._renewals = 0
        self._warnings: set[str] = set()
        url = urlsplit(access.server)
        self._caller = Caller(
            Pool(access.connect, min(timeout, 30), most_at_once=None),
            title=f"Kubernetes at {access.server}",
            host=url.netloc,
            prefix=url.path.rstrip("/"),
            timeout=timeout,
            on_head=self._log_warnings,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._caller.close()

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> bytes:
        return await self.send("GET", _with_query(path, params))

    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        media: str = JSON,
        *,
        guard: Callable[[], None] | None = None,
        patient: bool = True,
    ) -> bytes:
        """`guard` is called just before each try leaves, and may raise to stop it.

        A 429 is waited out, unless the caller is not `patient`: an eviction gets one from a budget.
        """
        payload = b"" if body is None else msgspec.json.encode(body)
        may_renew, fresh, tries = True, False, 0
        while True:
            # Asked for first, since a login may take longer than a connection is given.
            renewals, headers = self._renewals, await self._headers()
            call = Call(method, path, headers, payload, media)
            answer = await self._caller.exchange(call, fresh=fresh, guard=guard)
            if answer.status < 300:
                return answer.body
            tries += 1
            if answer.status == 401:
                fresh = True
                is_outdated = headers != await self._headers() or renewals != self._renewals
                if tries < _MOST_TRIES and (is_outdated or answer.is_on_kept_connection):
                    continue  # Another request may have renewed the credentials already.
            if answer.status == 401 and may_renew and self.access.renew():
                may_renew, self._renewals = False, self._renewals + 1
            elif patient and tries < _MOST_TRIES and _invites_another_try(call, answer):
                await asyncio.sleep(_pause_after(answer))
            else:
                raise refusal(call, answer)

    async def lines(
        self, path: str, params: Mapping[str, str], patience: float
    ) -> AsyncGenerator[list[bytes], None]:
        """The lines of a streamed answer, as they come."""
        call = Call("GET", _with_query(path, params), await self._headers())
        async with self._caller.stream(call, patience) as (answer, batches):
            if answer.status == 401:
                self.access.renew()
            elif _invites_another_try(call, answer):
                await asyncio.sleep(_pause_after(answer))
            if answer.status != 200:
                raise refusal(call, answer)
            async for lines in batches:
                yield lines

    async def _headers(self) -> list[tuple[str, str]]:
        with self._caller.as_unreachable():
            return [("Accept", JSON), *await self.access.headers()]

    def _log_warnings(self, head: Answer, _: float) -> None:
        """Each once. The server warns of an API that is going away, or for an admission policy."""
        values = (value for name, value in head.headers if name == b"warning")
        for quoted in _WARNING.findall(b",".join(values).decode(errors="replace")):
            if quoted not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
                self._warnings.add(quoted)
                log("kubernetes-warning", text=re.sub(r"\\(.)", r"\1", quoted))


def _with_query(path: str, params: Mapping[str, str] | None) -> str:
    return f"{path}?{urlencode(params)}" if params else path


def _invites_another_try(call: Call, answer: Answer) -> bool:
    """A server that is starting or stopping says when to come back. A write may have been made."""
    is_passing = answer.status >= 500 and bool(answer.header(b"retry-after"))
    return answer.status == 429 or (is_passing and call.method == "GET")


def _pause_after(answer: Answer) -> float:
    asked = answer.header(b"retry-after")
    return min(int(asked), _LONGEST_PAUSE) if re.fullmatch("[0-9]{1,9}", asked) else 1


def collection_path(kind: str, namespace: str = "") -> str:
    """With no namespace, that of all the kind's objects."""
    root = f"/apis/{_VERSIONS[kind]}" if kind in _VERSIONS else "/api/v1"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{root}{scope}/{kind.lower()}{'es' if kind.endswith('s') else 's'}"


def object_path(kind: str, namespace: str, name: str) -> str:
    return f"{collection_path(kind, namespace)}/{quote(name, safe='')}"


async def evict(
    client: KubeClient,
    namespace: str,
    name: str,
    uid: str,
    *,
    version: str = "",
    is_trial: bool = False,
    guard: Callable[[], None] | None = None,
) -> None:
    """Spares a newer pod of that name, or version. A budget's refusal is raised at once, as 429."""
    preconditions = {"uid": uid, **({"resourceVersion": version} if version else {})}
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": preconditions, "dryRun": ["All"] * is_trial},
    }
    path = f"{object_path('Pod', namespace, name)}/eviction"
    await client.send("POST", path, eviction, guard=guard, patient=False)
