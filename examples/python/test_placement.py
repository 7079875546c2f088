"""A team's own test of placement. Run it with `pytest examples/python`."""

from pathlib import Path

import pytest

import roost
from roost import Cluster, StatefulSet, Topology, Workload

CLUSTER = Cluster.load(Path(__file__).with_name("cluster.yml"))

db = StatefulSet("db", image="postgres", replicas=3, cpu=1, memory="2Gi")
db.separate(db).spread(Topology.ZONE)
web = Workload("web", image="nginx", replicas=6, cpu="500m")
web.spread(Topology.ZONE, weight=50)


@pytest.mark.parametrize("zone", CLUSTER.domains(Topology.ZONE))
def test_the_database_survives_the_loss_of_a_zone(zone):
    today = roost.plan([db, web], CLUSTER)
    damaged = today.cluster.without(Topology.ZONE, zone)

    survivors = [node for node in today.nodes(db) if node in damaged.nodes]
    assert len(survivors) >= 2, today

    recovery = roost.plan([db, web], damaged)
    assert recovery.is_complete, recovery
    assert not recovery.broken(), recovery
