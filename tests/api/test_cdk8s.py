"""Each scheduling construct, built in the real cdk8s-plus and in roost."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

import roost
from roost import Effect, Label, Namespaces, Node, Pods, Recreate, Rolling, Topology, Workload
from roost.api.kubernetes.pod_spec import REQUIRED
from tests.api import against_cdk8s
from tests.api.against_cdk8s import DIFFERENCES, Chart, pod_spec, scheduling

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "cdk8s.md"
KINDS = ("Pod", "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")
WEIGHTS = (None, 1, 100)
SHOWN = set()


@pytest.fixture(scope="module")
def library():
    return against_cdk8s.load()


@pytest.fixture
def k(library):
    return Chart(library)


def ours(kind, name, **options):
    schedule = {"schedule": "0 0 * * *"} if kind == "CronJob" else {}
    make = Workload if kind == "Deployment" else getattr(roost, kind)
    return make(name, image="app", **schedule, **options)


def written(workload, **options):
    return roost.to_kubernetes([workload], **options)[-1]


def pair(k, kind="Deployment", name="web", **options):
    return k.workload(kind, name, **options), ours(kind, name, **options)


def assert_agree(k, workload):
    fragment = scheduling(written(workload))
    assert fragment
    assert fragment == scheduling(k.manifest(workload.name))


def peer_terms(manifest, side="podAffinity"):
    return scheduling(manifest)["affinity"][side][REQUIRED]


def node_terms(manifest):
    return scheduling(manifest)["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]


def differs(name):
    SHOWN.add(name)
    return lambda test: test


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize(
    ("query", "arguments", "test"),
    [
        ("is_", ["a"], Label("k").is_("a")),
        ("is_", [""], {"k": ""}),
        ("in_", [["b", "a"]], Label("k").is_in(["b", "a"])),
        ("not_in", [["a", "b"]], Label("k").not_in(["a", "b"])),
        ("not_in", [["a"]], Label("k").is_not("a")),
        ("exists", [], Label("k").exists()),
        ("does_not_exist", [], Label("k").is_missing()),
        ("gt", [["3"]], Label("k").greater_than(3)),
        ("lt", [["3"]], Label("k").less_than(3)),
    ],
)
def test_label_operators(k, query, arguments, test, weight):
    theirs, web = pair(k)
    queries = getattr(k.NodeLabelQuery, query)("k", *arguments), k.NodeLabelQuery.exists("x")
    theirs.scheduling.attract(k.Node.labeled(*queries), weight=weight)
    assert_agree(k, web.attract(Node.labeled(test, Label("x").exists()), weight=weight))


@pytest.mark.parametrize("value", [None, "ml"])
@pytest.mark.parametrize(
    ("effect", "seconds"),
    [(None, None), *((e.name, None) for e in Effect), ("NO_EXECUTE", 0), ("NO_EXECUTE", 300)],
)
def test_taints(k, value, effect, seconds):
    theirs, web = pair(k)
    their_options = {
        "effect": effect and k.TaintEffect[effect],
        "evict_after": None if seconds is None else k.core.Duration.seconds(seconds),
    }
    if value:
        query = k.NodeTaintQuery.is_("pool", value, **their_options)
    else:
        query = k.NodeTaintQuery.exists("pool", **their_options)
    theirs.scheduling.tolerate(k.Node.tainted(query, k.NodeTaintQuery.any()))
    stay = None if seconds is None else timedelta(seconds=seconds)
    web.tolerate(Node.tainted("pool", value, effect=effect and Effect[effect], evict_after=stay))
    assert_agree(k, web.tolerate(Node.tainted_with_anything()))


@pytest.mark.parametrize("verb", ["colocate", "separate"])
@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize("topology", [None, "HOST", "ZONE", "REGION", "example.com/rack"])
def test_topologies(k, verb, weight, topology):
    (theirs, web), (their_db, db) = pair(k), pair(k, name="db")
    their_options, options = {"weight": weight}, {"weight": weight}
    if topology and topology.isupper():
        their_options["topology"] = getattr(k.Topology, topology.replace("HOST", "HOSTNAME"))
        options["topology"] = getattr(Topology, topology)
    elif topology:
        their_options["topology"] = k.Topology.custom(topology)
        options["topology"] = Topology.custom(topology)
    getattr(theirs.scheduling, verb)(their_db, **their_options)
    assert_agree(k, getattr(web, verb)(db, **options))


def expressions(k):
    make = k.LabelExpression
    return [
        make.in_("a", ["1", "2"]),
        make.not_in("b", ["3"]),
        make.exists("c"),
        make.does_not_exist("d"),
    ]


TESTS = (
    Label("a").is_in(["1", "2"]),
    Label("b").is_not("3"),
    Label("c").exists(),
    Label("d").is_missing(),
)
RED = {"team": "red"}
NAMESPACES = {
    "own": (lambda k: None, None),
    "all": (lambda k: k.Namespaces.all(k.scope, "n"), Namespaces.all()),
    "labels": (lambda k: k.Namespaces.select(k.scope, "n", labels=RED), Namespaces.labeled(RED)),
    "expressions": (
        lambda k: k.Namespaces.select(k.scope, "n", labels=RED, expressions=expressions(k)),
        Namespaces.labeled(RED, *TESTS),
    ),
    "names or labels": (
        lambda k: k.Namespaces.select(k.scope, "n", names=["a", "b"], labels=RED),
        Namespaces.either(Namespaces.named("a", "b"), Namespaces.labeled(RED)),
    ),
}


@pytest.mark.parametrize("where", NAMESPACES)
@pytest.mark.parametrize("picked", ["all", "labels", "expressions", "both"])
def test_pod_and_namespace_selectors(k, picked, where):
    theirs, web = pair(k)
    make, namespaces = NAMESPACES[where]
    if picked == "all":
        their_pods = k.Pods.all(k.scope, "p", namespaces=make(k))
        pods = Pods.all(namespaces=namespaces)
    else:
        labels = {} if picked == "expressions" else {"app": "db", "tier": "back"}
        tests, theirs_tests = ((), []) if picked == "labels" else (TESTS, expressions(k))
        their_pods = k.Pods.select(
            k.scope, "p", labels=labels, expressions=theirs_tests, namespaces=make(k)
        )
        pods = Pods.labeled(labels, *tests, namespaces=namespaces)
    theirs.scheduling.colocate(their_pods)
    theirs.scheduling.separate(their_pods, weight=7)
    assert_agree(k, web.colocate(pods).separate(pods, weight=7))


def test_one_namespace(k):
    theirs, web = pair(k)
    shop = k.Namespace(k.scope, "n", metadata=k.core.ApiObjectMetadata(name="shop"))
    theirs.scheduling.separate(k.Pods(k.scope, "p", None, RED, shop))
    assert_agree(k, web.separate(Pods.labeled(RED, namespaces=Namespaces.named("shop"))))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("home", [None, "shop"])
def test_each_kind_takes_the_verbs_and_can_be_a_peer(k, kind, home):
    theirs, web = pair(k, kind, namespace=home)
    their_db, db = pair(k, kind, "db", namespace=home and "data")
    for weight in (None, 30, 20):
        theirs.scheduling.attract(k.Node.labeled(k.NodeLabelQuery.is_("a", "b")), weight=weight)
        theirs.scheduling.colocate(their_db, topology=k.Topology.ZONE, weight=weight)
        theirs.scheduling.separate(their_db, weight=weight)
        theirs.scheduling.separate(theirs, weight=weight)
        web.attract(Node.labeled({"a": "b"}), weight=weight)
        web.colocate(db, topology=Topology.ZONE, weight=weight)
        web.separate(db, weight=weight).separate(web, weight=weight)
    theirs.scheduling.tolerate(k.Node.tainted(k.NodeTaintQuery.exists("pool")))
    assert_agree(k, web.tolerate(Node.tainted("pool")))
    identity = [(m["apiVersion"], m["kind"]) for m in (written(web), k.manifest("web"))]
    assert identity[0] == identity[1]


@pytest.mark.parametrize(
    ("surge", "unavailable"), [(1, 0), (0, 2), ("25%", "25%"), ("200%", 1), (0, "100%")]
)
def test_rolling_updates(k, surge, unavailable):
    def amount(value):
        if isinstance(value, str):
            return k.PercentOrAbsolute.percent(int(value[:-1]))
        return k.PercentOrAbsolute.absolute(value)

    strategy = k.DeploymentStrategy.rolling_update(
        max_surge=amount(surge), max_unavailable=amount(unavailable)
    )
    k.workload("Deployment", "web", strategy=strategy, replicas=5)
    update = Rolling(max_surge=surge, max_unavailable=unavailable)
    spec = written(ours("Deployment", "web", update=update, replicas=5))["spec"]
    theirs = k.manifest("web")["spec"]
    assert (spec["strategy"], spec["replicas"]) == (theirs["strategy"], theirs["replicas"])


def test_recreate(k):
    k.workload("Deployment", "web", strategy=k.DeploymentStrategy.recreate())
    spec = written(ours("Deployment", "web", update=Recreate()))["spec"]
    assert spec["strategy"] == k.manifest("web")["spec"]["strategy"]


def container(manifest):
    return pod_spec(manifest)["containers"][0]


def test_resources_and_host_ports(k):
    size = k.core.Size
    resources = k.ContainerResources(
        cpu=k.CpuResources(request=k.Cpu.millis(250), limit=k.Cpu.units(1.5)),
        memory=k.MemoryResources(request=size.mebibytes(64), limit=size.mebibytes(128)),
        ephemeral_storage=k.EphemeralStorageResources(
            request=size.gibibytes(1), limit=size.gibibytes(2)
        ),
    )
    ports = [
        k.ContainerPort(number=80, host_port=80),
        k.ContainerPort(number=53, host_port=53, host_ip="10.0.0.1", protocol=k.Protocol.UDP),
    ]
    k.workload("Pod", "web", container={"resources": resources, "ports": ports})
    web = ours(
        "Pod",
        "web",
        cpu="250m",
        memory="64Mi",
        resources={"ephemeral-storage": "1Gi"},
        limits={"cpu": 1.5, "memory": "128Mi", "ephemeral-storage": "2Gi"},
        host_ports=[80, "10.0.0.1:53/udp"],
    )
    for field in ("resources", "ports"):
        assert container(written(web))[field] == container(k.manifest("web"))[field]


@differs("Own label")
def test_pods_are_picked_by_the_workloads_name(k):
    theirs, web = pair(k)
    assert list(theirs.match_labels) == [against_cdk8s.ADDRESS]
    assert written(web)["spec"]["selector"] == {"matchLabels": {"roost/workload": "web"}}


@differs("Defaults")
def test_nothing_is_booked_unasked(k):
    _, web = pair(k)
    assert [m["spec"]["replicas"] for m in (k.manifest("web"), written(web))] == [2, 1]
    assert container(k.manifest("web"))["resources"]["requests"]["cpu"] == "1000m"
    assert "resources" not in container(written(web))


@differs("A limit alone")
def test_a_limit_alone_is_also_written_as_the_request(k):
    resources = k.ContainerResources(cpu=k.CpuResources(limit=k.Cpu.units(2)))
    k.workload("Pod", "web", container={"resources": resources})
    theirs = container(k.manifest("web"))["resources"]
    mine = container(written(ours("Pod", "web", limits={"cpu": 2})))["resources"]
    assert theirs == {"limits": {"cpu": "2"}}
    assert mine == {**theirs, "requests": {"cpu": "2"}}


@differs("Equal labels")
def test_one_value_is_written_as_a_label(k):
    theirs, web = pair(k)
    one = [k.LabelExpression.in_("app", ["db"])]
    theirs.scheduling.colocate(k.Pods.select(k.scope, "p", expressions=one))
    web.colocate(Pods.labeled(Label("app").is_in(["db"])))
    assert list(peer_terms(k.manifest("web"))[0]["labelSelector"]) == ["matchExpressions"]
    assert peer_terms(written(web))[0]["labelSelector"] == {"matchLabels": {"app": "db"}}


@differs("Two required attracts")
def test_their_second_attract_is_our_either(k):
    theirs, web = pair(k)
    for key in "ab":
        theirs.scheduling.attract(k.Node.labeled(k.NodeLabelQuery.exists(key)))
    a, b = (Node.labeled(Label(key).exists()) for key in "ab")
    assert_agree(k, web.attract(Node.either(a, b)))
    assert len(node_terms(written(ours("Pod", "both").attract(a).attract(b)))) == 1


@differs("Two required colocates")
def test_two_required_colocates_are_refused(k):
    theirs, web = pair(k)
    for their_peer, peer in (pair(k, name="db"), pair(k, name="cache")):
        theirs.scheduling.colocate(their_peer)
        web.colocate(peer)
    assert len(peer_terms(k.manifest("web"))) == 2
    with pytest.raises(roost.CannotExpress):
        written(web)


@differs("assign")
def test_assign_is_node_affinity(k):
    theirs, web = pair(k)
    theirs.scheduling.assign(k.Node.named("nas"))
    field = {"key": "metadata.name", "operator": "In", "values": ["nas"]}
    assert scheduling(k.manifest("web")) == {"nodeName": "nas"}
    assert node_terms(written(web.assign(Node.named("nas")))) == [{"matchFields": [field]}]


@differs("spread")
@pytest.mark.parametrize("weight", WEIGHTS)
def test_their_spread_is_our_separate_from_itself(k, weight):
    theirs, web = pair(k)
    theirs.scheduling.spread(topology=k.Topology.ZONE, weight=weight)
    assert_agree(k, web.separate(web, topology=Topology.ZONE, weight=weight))
    spread = ours("Deployment", "web").spread(Topology.ZONE, weight=weight)
    assert list(scheduling(written(spread))) == ["topologySpreadConstraints"]


def test_their_spread_flag_is_two_separates(k):
    k.workload("Deployment", "web", spread=True)
    web = ours("Deployment", "web")
    assert_agree(k, web.separate(web).separate(web, topology=Topology.ZONE))


def separated_terms(k, their_namespaces, namespaces):
    theirs, web = pair(k)
    theirs.scheduling.separate(k.Pods.all(k.scope, "p", namespaces=their_namespaces))
    web.separate(Pods.all(namespaces=namespaces))
    return [peer_terms(m, "podAntiAffinity")[0] for m in (k.manifest("web"), written(web))]


@differs("Namespaces by name")
def test_names_come_without_a_selector_of_all(k):
    their_namespaces = k.Namespaces.select(k.scope, "n", names=["a"])
    theirs, mine = separated_terms(k, their_namespaces, Namespaces.named("a"))
    assert theirs.pop("namespaceSelector") == {}
    assert mine == theirs


@differs("Namespaces by what they lack")
def test_negative_tests_gain_one_that_always_holds(k):
    lacking = [k.LabelExpression.does_not_exist("team")]
    their_namespaces = k.Namespaces.select(k.scope, "n", expressions=lacking)
    theirs, mine = separated_terms(
        k, their_namespaces, Namespaces.labeled(Label("team").is_missing())
    )
    added = mine["namespaceSelector"]["matchExpressions"].pop()
    assert added == {"key": "kubernetes.io/metadata.name", "operator": "Exists"}
    assert mine == theirs


@differs("A peer with no namespace")
def test_a_peer_with_no_namespace_is_not_guessed_at(k):
    (theirs, web), (their_db, db) = pair(k, namespace="shop"), pair(k, name="db")
    theirs.scheduling.colocate(their_db)
    assert "namespaces" not in peer_terms(k.manifest("web"))[0]
    with pytest.raises(roost.CannotExpress):
        written(web.colocate(db))


@differs("Repeats")
def test_repeats_are_written_once(k):
    theirs, web = pair(k)
    for _ in range(2):
        theirs.scheduling.tolerate(k.Node.tainted(k.NodeTaintQuery.exists("pool")))
        web.tolerate(Node.tainted("pool"))
    assert scheduling(k.manifest("web"))["tolerations"] == 2 * pod_spec(written(web))["tolerations"]


@differs("Updates")
def test_default_updates(k):
    _, web = pair(k)
    quarters = {"maxSurge": "25%", "maxUnavailable": "25%"}
    assert k.manifest("web")["spec"]["strategy"]["rollingUpdate"] == quarters
    assert "strategy" not in written(web)["spec"]
    limits = written(web.separate(web))["spec"]["strategy"]["rollingUpdate"]
    assert limits == {"maxSurge": 1, "maxUnavailable": 1}


def test_the_page_lists_the_differences_that_are_tested():
    section = PAGE.read_text().partition("## Deliberate differences")[2]
    rows = re.findall(r"^\| `?([^|`]+)`? \|", section, re.MULTILINE)[1:]
    assert tuple(rows) == DIFFERENCES
    assert set(DIFFERENCES) == SHOWN
