"""What `plan_fences` decides, on Swarms written out as Docker's JSON."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from roost.backends.swarm.deploy import load_stack
from roost.backends.swarm.deploy.holding import fences_of, first_homes
from roost.backends.swarm.deploy.proposal import Proposal
from roost.backends.swarm.deploy.service import ServiceDeployment
from roost.backends.swarm.deploy.submission import Submission
from roost.backends.swarm.fences import is_open, managed, plan_fences
from roost.backends.swarm.fences.constraints import Fence, wanted_fences
from roost.backends.swarm.view import View
from roost.clients.docker.swarm_lists import RawSwarm, decode_swarm
from roost.formats.node_labels import allow_constraint
from roost.formats.sources import Source

NOON = "2030-01-01T12:00:00.123456789Z"
NOON_SECONDS = 1893499200
LIST_A = allow_constraint("a")
APART = {"separate": "b"}


class Paper:
    """A Swarm in which writes take effect, and nothing else happens."""

    def __init__(self, *names):
        self.nodes = {
            name: {
                "ID": name,
                "Spec": {"Labels": {}},
                "Description": {"Hostname": name, "Resources": {"MemoryBytes": 100}},
                "Status": {"State": "ready"},
            }
            for name in names or ("n1", "n2", "n3")
        }
        self.services, self.tasks, self.now = {}, [], NOON_SECONDS

    def add(self, name, *rules, on=(), constraints=(), mode=None):
        spec = {
            "Name": name,
            "Labels": {"roost.rules": json.dumps(rules)} if rules else {},
            "Mode": mode or {"Replicated": {"Replicas": len(on) or 1}},
            "TaskTemplate": {"Placement": {"Constraints": list(constraints)}},
        }
        self.services[name] = {"ID": name, "Spec": spec}
        for node in on:
            self.task(name, node)
        return self.services[name]

    def task(self, service, node, state="running", desired="running", **status):
        status = {"State": state, "Timestamp": NOON, **status}
        task = {"ServiceID": service, "NodeID": node, "DesiredState": desired, "Status": status}
        self.tasks.append({"ID": f"t{len(self.tasks)}", **task})
        return self.tasks[-1]

    def labels(self, node):
        return self.nodes[node]["Spec"]["Labels"]

    def allowed(self, service):
        return {node for node in self.nodes if f"roost.allow.{service}" in self.labels(node)}

    def placement(self, service):
        placement = self.services[service]["Spec"]["TaskTemplate"]["Placement"]
        return {key: value for key, value in placement.items() if value}

    def view(self):
        lists = (list(self.nodes.values()), list(self.services.values()), self.tasks)
        return View(decode_swarm(RawSwarm(*map(msgspec.json.encode, lists))), self.now)

    def settle(self, **options):
        """Returns the last plan, which is false."""
        for _ in range(10):
            if not (fencing := plan_fences(self.view(), **options)):
                return fencing
            for write in fencing.nodes:
                merged = {**self.labels(write.node), **write.labels}
                self.nodes[write.node]["Spec"]["Labels"] = {k: v for k, v in merged.items() if v}
            for write in fencing.services:
                service = self.services[write.service]
                service["Spec"] = write.edited(service["Spec"])
        raise AssertionError(f"the fences never settled: {fencing.describe()}")


@pytest.fixture
def paper():
    return Paper()


@pytest.mark.parametrize(
    ("rule", "placement"),
    [
        ("node.hostname ==~ n1", {}),
        ({"separate": "b", "weight": 5}, {}),
        ({"spread": "node.labels.zone", "max_skew": 1}, {}),
        ("node.role == worker", {"Constraints": ["node.role == worker"]}),
        ({"assign": "n1"}, {"Constraints": ["node.hostname == n1"]}),
        (
            {"avoid": "node.hostname == n2 || node.labels.x == y"},
            {"Constraints": ["node.hostname != n2", "node.labels.x != y"]},
        ),
        (
            "node.role == worker && node.hostname == n*",
            {"Constraints": ["node.role == worker", LIST_A]},
        ),
        ("node.hostname == n*", {"Constraints": [LIST_A]}),
        ("node.hostname == /n1/", {"Constraints": [LIST_A]}),
        ("node.hostname == n1 || node.hostname == n2", {"Constraints": [LIST_A]}),
        ("node.hostname == n2", {"Constraints": [LIST_A]}),  # Its task is elsewhere.
        ({"separate": "a", "at_most": 2}, {"MaxReplicas": 2}),
        (
            {"separate": "a", "topology": "node.labels.zone"},
            {"Constraints": [LIST_A], "MaxReplicas": 1},
        ),
        (APART, {"Constraints": [LIST_A]}),
    ],
)
def test_what_a_rule_puts_in_the_spec(paper, rule, placement):
    paper.add("a", rule, on=["n1"])
    assert not paper.settle().obstacles
    assert paper.placement("a") == placement
    assert ("roost.fence" in paper.services["a"]["Spec"]["Labels"]) == bool(placement)


def test_what_swarm_keeps_by_itself_gets_no_fence(paper):
    spec = paper.add("a", "node.hostname ==~ n1", constraints=["node.labels.x!=y*"])["Spec"]
    spec["TaskTemplate"]["LogDriver"] = {"Name": "gelf"}
    spec["TaskTemplate"]["Placement"] |= {"MaxReplicas": 2, "Platforms": [{"OS": "linux"}]}
    assert not plan_fences(paper.view())


def test_a_rule_becomes_a_stock_constraint_once_its_task_has_moved(paper):
    paper.add("a", "node.hostname == n2", on=["n1"])
    paper.settle()
    assert paper.allowed("a") == {"n1", "n2"}
    paper.tasks[0]["NodeID"] = "n2"
    paper.settle()
    assert (paper.placement("a"), paper.allowed("a")) == (
        {"Constraints": ["node.hostname == n2"]},
        set(),
    )


def test_a_taint_fences_only_services_with_rules_that_do_not_tolerate_it(paper):
    paper.labels("n3")["roost.taint.gpu"] = "yes"
    paper.add("a", "node.hostname ==~ n1")
    paper.add("b", {"tolerate": "gpu"})
    paper.add("plain")
    paper.settle()
    assert paper.allowed("a") == {"n1", "n2"}
    assert paper.placement("b") == paper.placement("plain") == {}


def test_labels_come_before_the_constraint_and_go_after_it(paper):
    def events():
        return {event for event, _ in plan_fences(paper.view()).describe()}

    paper.add("a", APART, on=["n1"])
    paper.add("b", on=["n2"])
    assert events() == {"label"}
    paper.settle()
    assert managed(paper.view()) == {"a", "b"}
    assert [is_open(paper.view(), name, "n2") for name in "ab"] == [False, True]
    del paper.services["a"]["Spec"]["Labels"]["roost.rules"]
    assert (events(), managed(paper.view())) == ({"unfence"}, frozenset())
    paper.settle()
    assert not any(map(paper.labels, paper.nodes))


def test_a_constraint_in_the_file_gets_its_labels_and_they_go_with_the_service(paper):
    paper.add("a", constraints=[LIST_A, "node.hostname != n3"])
    paper.settle()
    assert (paper.allowed("a"), paper.services["a"]["Spec"]["Labels"]) == ({"n1", "n2"}, {})
    paper.services.clear()
    paper.settle()
    assert paper.allowed("a") == set()


@pytest.mark.parametrize("state", ["updating", "steered", "damaged", "frozen", "unreadable"])
def test_a_service_that_must_be_left_alone_keeps_its_nodes(paper, state):
    service = paper.add("a", APART, on=["n1"])
    paper.add("b", on=["n2"])
    paper.settle(incoming=[("a", "n3")])
    service["UpdateStatus"] = {"State": "paused" if state == "updating" else "completed"}
    paper.tasks[0]["Spec"] = {"ContainerSpec": {"Image": "an-earlier-one"}}
    service["Spec"]["Labels"] |= {
        "steered": {"roost.steering": '{"version": 1}'},
        "damaged": {"roost.fence": "{"},
        "unreadable": {"roost.rules": '[{"seperate": "b"}]'},
    }.get(state, {})
    frozen = ["a"] if state == "frozen" else []
    assert not plan_fences(
        paper.view(), incoming=[("b", "n3")], evictions=[("a", "n1")], frozen=frozen
    )


def test_a_job_is_never_written_to_and_others_keep_away_from_it(paper):
    paper.add("a", APART, on=["n1"])
    paper.add("b", on=["n2"], mode={"ReplicatedJob": {}})
    (obstacle,) = paper.settle().obstacles
    assert obstacle.startswith("b is a job")
    assert (paper.allowed("a"), paper.allowed("b"), paper.placement("b")) == (
        {"n1", "n3"},
        set(),
        {},
    )


def test_a_rival_gives_up_the_spare_node_that_a_job_is_about_to_start_on(paper):
    paper.add("a", APART, on=["n1"])
    paper.add("b", mode={"ReplicatedJob": {}})
    paper.settle()
    assert paper.allowed("a") == {"n1", "n2", "n3"}
    paper.settle(incoming=[("b", "n2")])
    assert (paper.allowed("a"), paper.allowed("b")) == ({"n1", "n3"}, set())


def test_a_write_that_would_kill_a_task_is_an_obstacle_and_holds_up_no_one_else(paper):
    paper.add("a", APART, on=["n1"])
    paper.add("b", on=["n2"])
    paper.add("victim", on=["n1"], constraints=["node.hostname != n1"])
    fencing = paper.settle()
    assert "victim runs there against" in fencing.obstacles[0]
    assert (paper.placement("a"), "n2" in paper.allowed("b")) == ({}, True)
    paper.settle(incoming=[("b", "n3")])
    assert paper.allowed("b") == {"n2", "n3"}


def test_a_rejected_task_holds_its_node_for_the_grace_period_and_while_out_of_touch(paper):
    paper.add("a", APART, on=["n1"])
    paper.add("b", on=["n2"])
    paper.settle(incoming=[("a", "n3")])
    paper.task("a", "n3", "rejected", "shutdown", Err="assigned node no longer meets constraints")
    for seconds, state, is_granted, is_waiting in [
        (11, "ready", False, True),
        (60, "down", False, False),
        (60, "ready", True, False),
    ]:
        paper.now, paper.nodes["n3"]["Status"]["State"] = NOON_SECONDS + seconds, state
        fencing = paper.settle(incoming=[("b", "n3")])
        assert ("n3" in paper.allowed("b"), fencing.waiting) == (is_granted, is_waiting)


@pytest.mark.parametrize(
    ("a", "b", "stay"),
    [
        ("assigned", "running", "b"),
        ("running", "starting", "a"),
        ("assigned", "assigned", "b"),
        ("running", "running", "ab"),
    ],
)
def test_a_task_that_has_yet_to_start_beside_its_rival_is_called_back(paper, a, b, stay):
    paper.add("a", APART, on=["n1"])
    paper.add("b", on=["n1"])
    paper.settle()
    for task, state in zip(paper.tasks, (a, b), strict=True):
        task["Status"]["State"] = state
    evicted = [each for write in plan_fences(paper.view()).nodes for each in write.evicting]
    assert evicted == [name for name in "ab" if name not in stay]


def test_a_deploy_gets_labels_for_its_own_services_and_fences_for_those_they_select(paper):
    paper.add("b", on=["n2"])
    future = Paper()
    future.add("a", APART, "node.role == worker")
    problem = paper.view().problem
    problem = replace(problem, workloads=(*problem.workloads, *future.view().problem.workloads))
    files = {"problem": problem, "names": {"a": "a"}, "carriers": {"a"}}
    paper.settle(incoming=[("a", "n1")], **files)
    assert ("n1" in paper.allowed("a"), paper.allowed("a") & paper.allowed("b")) == (True, set())
    assert paper.placement("b") == {"Constraints": [allow_constraint("b")]}
    assert wanted_fences(**files) == {"a": Fence(("node.role == worker", LIST_A))}
    written = {"a": ["node.role==worker"]}
    assert wanted_fences(**files, written=written) == {"a": Fence((LIST_A,))}


def test_a_task_that_came_just_before_its_fence_does_not_jam_its_nodes_labels(paper):
    paper.add("a", APART, on=["n1"])
    paper.add("b", on=["n2"])
    paper.settle()
    paper.labels("n3").pop("roost.allow.b", None)
    paper.labels("n3")["roost.allow.a"] = "yes"
    paper.services["b"]["Spec"]["Mode"]["Replicated"]["Replicas"] = 2
    paper.services["b"]["UpdateStatus"] = {"State": "updating"}
    paper.task("b", "n3")
    assert not paper.settle().obstacles
    assert (paper.allowed("a"), paper.allowed("b")) == ({"n1"}, {"n2", "n3"})


@pytest.mark.parametrize(("state", "planned"), [("unknown", {"n1": 1}), ("down", {"n2": 1})])
def test_a_deploy_plans_again_for_a_dead_node_but_not_for_an_election(paper, state, planned):
    spec = paper.add("a", "node.hostname ==~ n1", "node.hostname != n3")["Spec"]
    spec["TaskTemplate"]["ContainerSpec"] = {"Image": "app"}
    proposal = Proposal(Submission(spec), paper.view(), prune=False)
    deployment = ServiceDeployment(proposal, "a", None, lambda warning: None)
    paper.nodes["n1"]["Status"]["State"] = state
    paper.nodes["never-joined"] = {"ID": "x", "Spec": {}, "Status": {"State": "unknown"}}
    assert deployment.replan_if_overtaken(paper.view())
    assert (deployment.planned, deployment.failure) == (planned, None)


@pytest.mark.parametrize("verb", ["colocate", "separate"])
@pytest.mark.parametrize("mode", ["replicated", "replicated-job"])
def test_a_service_of_no_replicas_is_held_to_where_the_plan_really_puts_its_peer(paper, verb, mode):
    def service(replicas, memory, **deploy):
        deploy |= {"replicas": replicas, "resources": {"reservations": {"memory": f"{memory}b"}}}
        return {"image": "app", "deploy": deploy}

    idle = service(0, 40, mode=mode) | {"x-roost": [{verb: "db"}]}
    idle["volumes"] = ["data:/data"] if mode == "replicated" else []
    services = {"idle": idle, "web": service(int(verb == "colocate"), 20), "db": service(1, 10)}
    file = Source("/s.yml", json.dumps({"services": services, "volumes": {"data": None}}))
    proposal = Proposal(load_stack("s", [file], {}), paper.view(), prune=False)
    if mode == "replicated":
        ((_, node),) = first_homes(proposal)
    else:
        constraints = fences_of(proposal)["idle"].constraints
        (node,) = (name for name in paper.nodes if f"node.id != {name}" not in constraints)
    assert (node in proposal.outcomes["db"].nodes) == (verb == "colocate")
