"""The request that evicts a pod."""

from collections.abc import Callable

from roost.kube.client import KubeClient
from roost.kube.paths import object_path


async def evict(
    client: KubeClient,
    namespace: str,
    name: str,
    uid: str,
    *,
    is_trial: bool = False,
    guard: Callable[[], None] | None = None,
) -> None:
    """Spares a newer pod of that name. A budget's refusal is raised at once, with status 429."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}, "dryRun": ["All"] * is_trial},
    }
    path = f"{object_path('Pod', namespace, name)}/eviction"
    await client.send("POST", path, eviction, guard=guard, patient=False)
