import pytest

from roost.formats.kubernetes.quantities import thousandths
from roost.model import UNLIMITED, NodeState, Port, keys
from tests.formats.kubernetes.building import container, only, pod, read, requests_of, thing

MILLI = 10**6


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("250m", 250),
        (".5", 500),
        ("5.", 5000),
        ("0.0001", 1),
        ("1.5Ki", 1_536_000),
        ("1e3", 10**6),
        ("1E", 10**21),
        ("1e-999999", 1),
        (0.1, 100),
        (2, 2000),
    ],
)
def test_quantities(text, amount):
    assert thousandths(text) == amount


@pytest.mark.parametrize("text", ["1K", "1ki", "1GB", "1 Gi", "", "Gi", "-1", "1e"])
def test_refused_quantities(text):
    with pytest.raises(ValueError, match=r"not a quantity|below zero"):
        thousandths(text)


def test_a_huge_request_is_capped():
    workload = only([pod(containers=[container(requests={"memory": "1e99"})])])
    assert requests_of(workload)["memory"] == UNLIMITED


def test_an_init_container_adds_only_the_sidecars_before_it():
    def init(cpu, **fields):
        return container(requests={"cpu": cpu}, **fields)

    inits = [init(1, restartPolicy="Always"), init(5), init(2, restartPolicy="Always")]
    workload = only([pod(containers=[init(1)], initContainers=inits)])
    assert requests_of(workload) == {"cpu": 6000 * MILLI, "pods": 1}


def test_a_limit_stands_for_a_missing_request_but_not_for_zero():
    resources = container(requests={"cpu": 0}, limits={"cpu": 1, "memory": "2Gi"})
    workload = only([pod(containers=[resources])])
    assert requests_of(workload) == {"memory": 2**31, "pods": 1}
    assert workload.requests[0].origin.text == "requests memory 2Gi"


def test_a_limit_range_fills_templates_and_leaves_live_pods():
    limits = thing("LimitRange", "l", spec={"limits": [{"type": "Container", "max": {"cpu": 2}}]})
    given, live = read([pod("a")], [limits, pod("b", nodeName="n")]).workloads
    assert requests_of(given)["cpu"] == 2000 * MILLI
    assert "cpu" not in requests_of(live)


@pytest.mark.parametrize(("reason", "cpu"), [("Deferred", 4000), ("Infeasible", 2000)])
def test_a_resize_in_place(reason, cpu):
    status = {
        "conditions": [{"type": "PodResizePending", "reason": reason}],
        "containerStatuses": [{"name": "c", "resources": {"requests": {"cpu": "2"}}}],
    }
    resized = pod(nodeName="n", containers=[container(requests={"cpu": 4})], status=status)
    assert requests_of(only(live=[resized]))["cpu"] == cpu * MILLI


def test_host_network_holds_the_ports_of_containers_and_sidecars():
    workload = only(
        [
            pod(
                hostNetwork=True,
                containers=[container(ports=[{"containerPort": 53, "protocol": "UDP"}])],
                initContainers=[
                    container(ports=[{"containerPort": 1}]),
                    container(ports=[{"containerPort": 2, "hostIP": "::"}], restartPolicy="Always"),
                ],
            )
        ]
    )
    assert workload.ports == (Port(53, "udp"), Port(2, "tcp", "::"))


def test_a_node_from_a_typed_list():
    (node,) = read(
        live="""
        kind: NodeList
        items:
          - metadata: {name: n1, labels: {kubernetes.io/arch: arm64}}
            spec: {unschedulable: true, taints: [{key: gpu, effect: NoSchedule}]}
            status: {allocatable: {cpu: 3920m, memory: 1Ki, pods: 110}}
        """
    ).nodes
    assert node.capacity == {"cpu": 3920 * MILLI, "memory": 1024, "pods": 110}
    assert node.attributes[keys.NODE_ARCH] == "aarch64"
    assert node.state is NodeState.PAUSE
    assert [(str(taint), taint.origin.line) for taint in node.taints] == [("gpu:NoSchedule", 5)]


@pytest.mark.parametrize(("memory", "is_doubted"), [("512m", True), ("1.1Gi", False)])
def test_memory_in_thousandths_of_a_byte_gets_a_warning(memory, is_doubted):
    warnings = read([pod(containers=[container(requests={"memory": memory})])]).warnings
    assert [each.origin.text for each in warnings] == ["requests memory 512m"] * is_doubted
