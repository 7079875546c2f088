"""Which pending pods are tried together."""

import msgspec
import pytest

from roost.backends.kubernetes.scheduler.cluster import WatchedCluster
from roost.backends.kubernetes.scheduler.queue import Queue
from roost.formats.kubernetes.objects import PodObject
from tests.backends.kubernetes.live import pod


@pytest.mark.parametrize(("refusals", "due"), [(1, ["refused", "rest"]), (9, ["rest"])])
def test_a_pod_refused_once_is_planned_with_the_rest_of_its_batch(refusals, due):
    cluster = WatchedCluster("roost")
    for name in "refused", "rest":
        made = pod(name)
        made["metadata"] |= {"uid": name, "namespace": "default"}
        cluster.pods.put(msgspec.json.decode(msgspec.json.encode(made), type=PodObject))
    queue, refused = Queue(cluster, 0), cluster.pods.by_uid["refused"]
    refused.attempts.refused_on = "a"
    for _ in range(refusals):
        queue.park(refused, queue.epoch)
    assert [each.name for each in queue.due()] == due
