import json
import shlex
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

import roost as api
from roost import engine
from roost.analysis.check import check as run_checks
from roost.analysis.end_state import settled, without
from roost.model import NODE, Mode, Origin
from roost.model.findings import CheckResult
from roost.report.sarif import findings_sarif
from tests.engine.problems import random_problem

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
THREE = "[{name: node, count: 3, cpus: 4, labels: {rack: large, disk: ssd}}]"
ZONES = "[{name: east, count: 2, zone: east, cpus: 4}, {name: west, zone: west, cpus: 4}]"


@pytest.fixture
def run(roost):
    def run(text, nodes=THREE, flags=""):
        Path("app.yml").write_text(text)
        Path("cluster.yml").write_text(f"nodes: {nodes}")
        return roost(f"check -f app.yml --cluster cluster.yml --time-limit 600 {flags}")

    return run


@pytest.fixture
def check(run):
    """The findings, having checked that the exit code agrees with them."""

    def check(text, nodes=THREE, flags=""):
        result = run(text, nodes, f"{flags} -o json")
        document = json.loads(result.stdout)
        assert document["schema"] == "roost.check/1"
        findings = document["findings"]
        assert result.exit_code == any(each["severity"] == "error" for each in findings)
        return findings

    return check


def briefly(findings):
    return [(each["code"], each["severity"], each["workload"]) for each in findings]


def stack(**services):
    services = {name: {"image": "x", "deploy": {}, **body} for name, body in services.items()}
    return yaml.safe_dump({"services": services}, sort_keys=False)


def sized(cpus, replicas=1, **placement):
    resources = {"reservations": {"cpus": str(cpus)}}
    return {"deploy": {"replicas": replicas, "resources": resources, "placement": placement}}


def manifest(name="web", replicas=1, cpu=0, kind="Deployment", **pod):
    container = {"name": "main", "image": "x", "resources": {"requests": {"cpu": cpu}}}
    spec = {
        "selector": {"matchLabels": {"app": name}},
        "template": {
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [container], **pod},
        },
    }
    if kind == "Deployment":
        spec |= {"replicas": replicas, "strategy": {"type": "Recreate"}}
    document = {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
    return "---\n" + yaml.safe_dump(document)


def avoiding(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOST}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


@pytest.mark.parametrize("name", ["classic-affinity/compose.yml", "pi-and-jetson/compose.yml"])
def test_sound_examples_raise_no_alarm(roost, name):
    cluster = Path("examples", name).with_name("cluster.yml")
    result = roost(f"check -f examples/{name} --cluster {cluster} --fail-on warning")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "nothing found" in result.stdout


def test_a_label_without_its_prefix_gets_the_spelling_that_works(check):
    findings = check(stack(web=sized(1, constraints=["rack == large"])))
    assert briefly(findings) == [
        ("unplaceable", "error", "web"),
        ("matches-nothing", "warning", "web"),
    ]
    assert findings[1]["fix"] == "Did you mean `node.labels.rack`?"
    assert (findings[1]["rule"], findings[1]["file"]) == ("rack == large", "app.yml")
    assert "rack == large" in Path("app.yml").read_text().splitlines()[findings[1]["line"] - 1]


def test_what_stock_docker_passes_over_is_all_told_in_one_run(check, run):
    text = stack(
        a={"deploy": {"max_replicas_per_node": 1}},
        b={"labels": ["constraint:disk==ssd"]},
        c=sized(1, preferences=[{"spread": "node.hostname"}]),
        d=sized(1, constraints=["node.platform.arch == amd64"]),
    )
    found = {each["workload"]: each for each in check(text) if each["code"] != "unplaceable"}
    assert [name for name in "abcd" if found[name]["severity"] == "error"] == ["a"]
    for name, code, spelling in (
        ("a", "no-effect", "deploy.placement.max_replicas_per_node"),
        ("b", "no-effect", "com.docker.swarm.constraints"),
        ("c", "no-effect", "max_replicas_per_node: 1"),
        ("d", "matches-nothing", "x86_64"),
    ):
        assert found[name]["code"] == code
        assert spelling in found[name]["fix"]
    assert run(text).stderr == ""


@pytest.mark.parametrize(
    ("pod", "code", "fix"),
    [
        ({"nodeSelector": {"dsk": "ssd"}}, "matches-nothing", "Did you mean `disk`"),
        ({"nodeSelector": {"rack": "larg"}}, "matches-nothing", "Did you mean `large`"),
        ({"nodeSelector": {"rack": "tiny"}}, "matches-nothing", "nodes have: `large`"),
        ({"affinity": avoiding("wbe-shop")}, "matches-nothing", "Did you mean `web-shop`"),
        ({"nodeSelecter": {"disk": "ssd"}}, "no-effect", "nodeSelector"),
    ],
)
def test_slips_in_manifests(check, pod, code, fix):
    findings = check(manifest("first") + manifest("web-shop", **pod) + manifest("last"))
    (warning,) = (each for each in findings if each["severity"] == "warning")
    assert (warning["code"], warning["workload"]) == (code, "default/web-shop")
    assert fix in warning["fix"]


def test_a_misspelt_label_to_keep_off_has_no_effect(check):
    (finding,) = check(stack(web=sized(1, constraints=["node.labels.dsk != ssd"])))
    assert (finding["code"], finding["fix"]) == ("no-effect", "Did you mean `disk`, not `dsk`?")


def test_rules_about_what_the_input_may_not_show_are_no_alarm(check):
    assert check(manifest(affinity=avoiding("database"))) == []
    assert check(stack(web=sized(1, constraints=["node.labels.power != battery"]))) == []


def test_a_daemonset_that_wants_no_node(check):
    findings = check(manifest(kind="DaemonSet"), "[{name: a, taints: ['ml=yes:NoSchedule']}]")
    assert briefly(findings) == [("matches-nothing", "warning", "default/web")]


@pytest.mark.parametrize("rooms", [(4, 4, 2), (2, 4, 4)])
def test_an_order_that_strands_a_replica(check, rooms):
    nodes = json.dumps([{"name": f"n{i}", "cpus": cpus} for i, cpus in enumerate(rooms)])
    findings = check(stack(a=sized(2), b=sized(4), c=sized(4)), nodes)
    assert briefly(findings)[0] == ("order-dependent", "warning", "c")
    assert "in the order written" in findings[0]["why"]
    assert check(stack(a=sized(2), b=sized(2), c=sized(2)), nodes) == []


def test_who_is_left_out_of_a_full_cluster_is_not_order_dependent(check):
    findings = check(stack(a=sized(4, 2), b=sized(4, 2)))
    assert [each["code"] for each in findings] == ["unplaceable"]


def test_the_loss_of_a_node_or_a_zone(check):
    text = manifest(replicas=4, cpu=2) + manifest("agent", kind="DaemonSet")
    assert check(text, ZONES, "--survive node") == []
    for word in ("zone", "node.labels.zone", ZONE):
        (finding,) = check(text, ZONES, f"--survive node --survive {word}")
        assert briefly([finding]) == [("domain-loss", "error", "default/web")]
        assert "if zone east is lost, there is no other place for 2 of 4" in finding["why"]


def test_a_pin_is_called_a_pin(check):
    text = stack(db=sized(1, constraints=["node.hostname == node-2"]))
    (finding,) = check(text, flags="--survive node")
    assert "It is pinned to that node" in finding["why"]
    assert check(text, flags="--survive node --ignore domain-loss:db") == []


def test_losses_agree_with_planning_each_afresh():
    stranded = 0
    for seed in range(120):
        problem = random_problem(seed)
        level = [replace(each, priority=0, given=True) for each in problem.workloads]
        problem = replace(problem, workloads=tuple(level))
        plan = engine.plan(problem)
        after = settled(problem, plan, keep_wanting=False)
        if any(each.mode is not Mode.REPLICATED for each in after.workloads):
            continue
        plans = (engine.plan(without(after, [node])) for node in range(len(after.nodes)))
        expected = any(outcome.unplaced for each in plans for outcome in each.outcomes)
        found = run_checks(problem, plan, [NODE], time_limit=600).findings
        assert any(each.code == "domain-loss" for each in found) == expected, seed
        stranded += expected
    assert stranded


def test_with_an_autoscaler_a_lack_of_room_is_a_warning_with_a_count(check):
    grows = "[{name: node, count: 2, cpus: 4, labels: {karpenter.sh/nodepool: main}}]"
    (finding,) = check(manifest(replicas=9, cpu=2), grows)
    assert briefly([finding]) == [("unplaceable", "warning", "default/web")]
    assert "Karpenter must add 3 nodes like node-1" in finding["fix"]
    (finding,) = check(manifest(replicas=4, cpu=2), grows, "--survive node")
    assert (finding["severity"], finding["code"]) == ("warning", "domain-loss")
    assert "1 node like" in finding["fix"]
    assert check(manifest(cpu=5), grows)[0]["severity"] == "error"
    text = manifest(replicas=7, cpu=2)
    assert check(text)[0]["severity"] == "error"
    assert check(text + manifest("cluster-autoscaler"))[0]["severity"] == "warning"


POOL = "karpenter.sh/nodepool"
GROUP = "eks.amazonaws.com/nodegroup"


def pooled(*labels):
    labels = ", ".join(("rack: large", *labels))
    zones = (f"{{name: {zone}, zone: {zone}, cpus: 4, labels: {{{labels}}}}}" for zone in "ab")
    return f"[{', '.join(zones)}]"


def unplaceable(findings):
    (finding,) = (each for each in findings if each["code"] == "unplaceable")
    return finding


@pytest.mark.parametrize(
    ("autoscaler", "selector", "severity"),
    [
        ("karpenter", {POOL: "gpu"}, "warning"),
        ("karpenter", {"karpenter.sh/capacity-type": "spot"}, "warning"),
        ("karpenter", {"team": "ml"}, "warning"),
        ("karpenter", {GROUP: "gpu"}, "error"),
        ("karpenter", {"rack": "larg"}, "error"),
        ("karpenter", {"rak": "large"}, "error"),
        ("karpenter", {POOL: "gpu", HOST: "gone"}, "error"),
        ("karpenter", {"node-role.kubernetes.io/control-plane": ""}, "error"),
        ("cluster-autoscaler", {GROUP: "main-2"}, "warning"),
        ("cluster-autoscaler", {"cloud.google.com/gke-nodepool": "gpu"}, "warning"),
        ("cluster-autoscaler", {"kubernetes.azure.com/agentpool": "gpu"}, "warning"),
        ("cluster-autoscaler", {POOL: "gpu"}, "error"),
        ("bystander", {POOL: "gpu"}, "error"),
        ("bystander", {GROUP: "gpu"}, "error"),
    ],
)
def test_a_pool_with_no_nodes(check, autoscaler, selector, severity):
    text = manifest(nodeSelector=selector) + manifest(autoscaler)
    assert unplaceable(check(text, pooled(f"{GROUP}: main-1")))["severity"] == severity


def test_an_empty_pool_is_told_with_what_is_known_of_its_count(check):
    nodes, selector = pooled(f"{POOL}: main"), {POOL: "gpu"}
    text = manifest(replicas=3, cpu=16, nodeSelector=selector, affinity=avoiding("web"))
    fix = unplaceable(check(text, nodes))["fix"]
    assert f"Karpenter must add at least 3 nodes with `{POOL}=gpu`" in fix
    assert "can't see its pools" in fix
    assert "48 CPU in all" in fix


def test_an_empty_pool_cures_no_other_fault(check):
    nodes, selector = pooled(f"{POOL}: main"), {POOL: "gpu"}

    def severity(affinity, **more):
        text = manifest(nodeSelector=selector, affinity=affinity, **more)
        return unplaceable(check(text, nodes))["severity"]

    def among(*pools):
        tests = ({"key": POOL, "operator": "In", "values": [pool]} for pool in pools)
        terms = {"nodeSelectorTerms": [{"matchExpressions": [test]} for test in tests]}
        return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}

    assert severity(among("arm", "gpu")) == "warning"
    assert severity(among("arm")) == "error"
    assert severity({"podAffinity": avoiding("absent")["podAntiAffinity"]}) == "error"
    one_a_zone = yaml.safe_load(yaml.safe_dump(avoiding("web")).replace(HOST, ZONE))
    assert severity(one_a_zone, replicas=2) == "warning"
    assert severity(one_a_zone, replicas=3) == "error"


def test_a_device_that_only_an_empty_pool_has(check):
    text = manifest(cpu=1).replace("requests:", "limits:").replace("cpu:", "nvidia.com/gpu:")
    finding = unplaceable(check(text, pooled(f"{POOL}: main")))
    assert finding["severity"] == "warning"
    assert "1 node with `nvidia.com/gpu`" in finding["fix"]
    assert unplaceable(check(text, pooled()))["severity"] == "error"


def test_a_taint_shows_an_autoscaler_that_runs_elsewhere(check):
    nodes = "[{name: a, taints: ['DeletionCandidateOfClusterAutoscaler=1:PreferNoSchedule']}]"
    text = manifest(nodeSelector={"agentpool": "gpu"})
    assert unplaceable(check(text, nodes))["severity"] == "warning"


def test_sarif_names_a_place_even_for_a_live_cluster():
    finding = CheckResult("unplaceable", "error", "web", Origin("cpus: 9"), "no room", "add")
    (result,) = json.loads(findings_sarif([finding], "1"))["runs"][0]["results"]
    place = {"artifactLocation": {"uri": "cluster"}, "region": {"startLine": 1}}
    assert result["locations"][0]["physicalLocation"] == place


def test_local_data_that_a_service_can_leave(check):
    data = {"volumes": ["./data:/data"]}
    (finding,) = check(stack(db=data))
    assert (finding["code"], finding["rule"]) == ("data-left-behind", "volumes: ./data:/data")
    assert check(stack(db=data | sized(1, constraints=["node.hostname == node-1"]))) == []
    assert check(stack(db=data | sized(1, 3, max_replicas_per_node=1))) == []
    assert check(stack(db=data | {"x-roost": [{"move": "stop-first"}]})) == []
    assert check(stack(db={"volumes": ["./data:/data:ro"]})) == []
    assert check(stack(db=data), flags="--as engines") == []


def test_a_jammed_rollout_is_an_error(check):
    web = sized(1, 3, max_replicas_per_node=1)
    web["deploy"]["update_config"] = {"order": "start-first"}
    assert briefly(check(stack(web=web))) == [("rollout-deadlock", "error", "web")]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("", 0),
        ("--fail-on warning", 1),
        ("--fail-on warning --ignore data-left-behind", 0),
        ("--fail-on warning --ignore data-left-behind:web", 1),
        ("--fail-on warning -o html", 1),
    ],
)
def test_exit_codes(run, flags, code):
    assert run(stack(db={"volumes": ["./d:/d"]}, web={}), flags=flags).exit_code == code


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        ("--ignore no-efect", "Did you mean `no-effect`?"),
        ("--ignore no-effect:wep", "Did you mean `web`?"),
        ("--survive rak", "Did you mean `rack`?"),
    ],
)
def test_a_misspelt_flag_is_bad_input(run, flags, hint):
    result = run(stack(web={}), flags=flags)
    assert result.exit_code == 2
    assert hint in result.stderr


def test_sarif_points_at_the_line(run, roost):
    run(stack(web=sized(9)))
    Path("app.yml").rename("my app.yml")
    path = shlex.quote(str(Path("my app.yml").resolve()))
    document = json.loads(roost(f"check -f {path} --cluster cluster.yml -o sarif").stdout)
    assert document["version"] == "2.1.0"
    (only,) = document["runs"]
    (result,) = only["results"]
    assert only["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
    assert (result["ruleId"], result["level"]) == ("unplaceable", "error")
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20app.yml"},
        "region": {"startLine": 8},
    }


def test_from_python(tmp_path):
    (tmp_path / "cluster.yml").write_text(f"nodes: {ZONES}")
    cluster = api.Cluster.load(tmp_path / "cluster.yml")
    db = api.StatefulSet("db", image="x", replicas=2)
    db.separate(db)
    assert api.check([db], cluster, survive=[api.Topology.HOST]) == ()
    (finding,) = api.check([db], cluster, survive=[api.Topology.ZONE])
    assert (finding.code, finding.workload) == ("domain-loss", "default/db")
    assert not api.check([db], cluster, survive=[api.Topology.ZONE], ignore=["domain-loss:db"])
    with pytest.raises(TypeError):
        api.check([db], cluster, survive=["zone"])
    with pytest.raises(ValueError, match="no code"):
        api.check([db], cluster, ignore=["loss"])


def test_a_spread_that_counts_the_lost_zone_gets_a_fix_that_works(check):
    spread = {
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    (finding,) = check(
        manifest(replicas=4, topologySpreadConstraints=[spread]), ZONES, "--survive zone"
    )
    assert "`nodeTaintsPolicy: Honor`" in finding["fix"]
    mended = manifest(
        replicas=4, topologySpreadConstraints=[spread | {"nodeTaintsPolicy": "Honor"}]
    )
    assert check(mended, ZONES, "--survive zone") == []


@pytest.mark.parametrize(("zones", "exit_code"), [("xy", 1), ("xyz", 0)])
def test_a_start_first_update_needs_a_spare_zone_where_each_holds_one(roost, zones, exit_code):
    Path("zones.yml").write_text(json.dumps({"nodes": [{"name": z, "zone": z} for z in zones]}))
    web = {"image": "x", "deploy": {"replicas": 2, "update_config": {"order": "start-first"}}}
    web["x-roost"] = [{"separate": "web", "topology": "node.labels.zone"}]
    Path("web.yml").write_text(json.dumps({"services": {"web": web}}))
    done = roost("check -f web.yml --cluster zones.yml")
    assert (done.exit_code, "rollout-deadlock" in done.stdout) == (exit_code, bool(exit_code))


def test_a_key_that_docker_refuses_fails_the_check(roost):
    Path("one.yml").write_text("nodes: [{name: a}]")
    Path("web.yml").write_text("services: {web: {image: x, deploy: {replica: 2}}}")
    done = roost("check -f web.yml --cluster one.yml")
    assert (done.exit_code, "error: no-effect" in done.stdout) == (1, True)
