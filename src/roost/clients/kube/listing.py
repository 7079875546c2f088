"""Lists everything in a cluster that placement reads."""

import asyncio
from functools import partial

from roost.clients.kube.client import KubeClient, KubeError
from roost.clients.kube.paging import list_all
from roost.formats.kubernetes.decoding import known_kinds
from roost.formats.kubernetes.listed import REQUIRED_KINDS, Listed, decode_listed
from roost.formats.kubernetes.objects import Object

_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_FORBIDDEN, _NOT_SERVED = 403, 404


async def list_cluster(client: KubeClient) -> Listed:
    """Needs only the right to list, and can do without it for all but nodes and pods."""

    async def list_kind(kind: str) -> list[Object] | None:
        decode, params = partial(decode_listed, kind=kind), _UNFINISHED if kind == "Pod" else None
        try:
            return (await list_all(client, kind, decode, params)).items
        except KubeError as error:
            if kind in REQUIRED_KINDS or error.status not in (_FORBIDDEN, _NOT_SERVED):
                raise
            return None if error.status == _FORBIDDEN else []

    # One request finds out whether the cluster answers at all, before a dozen do.
    lists = {"Node": await list_kind("Node")}
    try:
        async with asyncio.TaskGroup() as group:
            tasks = {k: group.create_task(list_kind(k)) for k in known_kinds() if k not in lists}
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    lists |= {kind: task.result() for kind, task in tasks.items()}
    # Rights are checked before it is known whether the kind exists.
    labels = (label for node in lists["Node"] or () for label in node.metadata.labels)
    if lists["NodePool"] is None and not any(each.startswith("karpenter.sh/") for each in labels):
        lists["NodePool"] = []
    return Listed(
        namespace=client.access.namespace,
        unlisted=[kind for kind, items in lists.items() if items is None],
        asked=tuple(lists),
        objects={kind: items for kind, items in lists.items() if items is not None},
    )
