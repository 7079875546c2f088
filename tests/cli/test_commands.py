import json
import re
from pathlib import Path

import pytest

from roost.cli.main import COMMANDS, main

PI = "-f examples/pi-and-jetson --cluster examples/pi-and-jetson/cluster.yml"
CLASSIC = "-f examples/classic-affinity --cluster examples/classic-affinity/cluster.yml"
SHOP = "-f examples/kubernetes-shop --cluster examples/kubernetes-shop/cluster.yml"


def workloads(result):
    return {each["name"]: each for each in json.loads(result.stdout)["workloads"]}


@pytest.mark.parametrize("example", [PI, CLASSIC, SHOP])
def test_every_example_plans_without_trouble(roost, example):
    result = roost(f"plan {example}")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "Every rule is met." in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_a_wish_is_met_while_its_node_is_up_and_named_when_it_is_not(roost):
    assert workloads(roost(f"plan {PI} -o json"))["detector"]["nodes"] == {"jetson-nano": 1}
    result = roost(f"plan {PI} --down jetson-nano -o json")
    detector = workloads(result)["detector"]
    assert (result.exit_code, detector["nodes"]) == (0, {"pi": 1})
    assert [(each["line"], each["replicas"]) for each in detector["unmet"]] == [(8, 1)]


def test_replicas_left_out_exit_with_1_and_name_the_rule(roost):
    result = roost(f"plan {CLASSIC} --scale store=4")
    assert result.exit_code == 1
    assert "affinity:role!=store  (examples/classic-affinity/compose.yml:8)" in result.stdout


def test_a_failed_check_says_why_beside_its_sarif(roost):
    failed = roost(f"check {PI} --survive node -o sarif")
    assert json.loads(failed.stdout)["version"] == "2.1.0"
    assert (failed.exit_code, "error: domain-loss: dashboard" in failed.stderr) == (1, True)
    assert roost(f"check {PI} -o sarif").stderr == ""


def test_order_lists_each_new_replica(roost):
    document = json.loads(roost(f"plan {SHOP} --order -o json").stdout)
    assert len(document["order"]) == 9
    assert set(document["seconds"]) == {"read", "solve", "verify"}
    assert "   9. default/" in roost(f"plan {SHOP} --order").stdout


def test_manifests_come_from_standard_input_into_a_namespace(roost):
    manifests = Path("examples/kubernetes-shop/app.yaml").read_text()
    flags = "-f - -n shop --cluster examples/kubernetes-shop/cluster.yml --scale web=2 -o json"
    assert workloads(roost(f"plan {flags}", manifests))["shop/web"]["wanted"] == 2


@pytest.mark.parametrize(("strategy", "used"), [("spread", 3), ("pack", 1)])
def test_the_strategy_reaches_the_engine(roost, strategy, used):
    flags = f"-f - --cluster examples/classic-affinity/cluster.yml --strategy {strategy} -o json"
    result = roost(f"plan {flags}", "services: {web: {image: w, scale: 3}}")
    assert len(workloads(result)["web"]["nodes"]) == used


def test_profiles_and_env_files_reach_the_reader(roost):
    Path("compose.yml").write_text("services:\n web:\n  image: w\n  profiles: [p]\n  scale: ${N}")
    Path("vars").write_text("N=2")
    flags = "--cluster examples/classic-affinity/cluster.yml --profile p --env-file vars -o json"
    assert workloads(roost(f"plan -f compose.yml {flags}"))["web"]["wanted"] == 2


def test_warnings_go_to_standard_error_and_into_json(roost):
    Path("empty.yml").touch()
    result = roost(f"plan {PI} -f empty.yml -o json")
    assert result.stderr == "empty.yml:1: warning: This file is empty.\n"
    assert json.loads(result.stdout)["warnings"][0]["file"] == "empty.yml"


def test_explain_lists_nodes_by_name_under_each_rule_with_amounts(roost):
    Path("cluster.yml").write_text(
        "nodes:\n"
        "- {name: hdd, count: 13, memory: 8g}\n"
        "- {name: ssd, count: 7, memory: 1g, labels: {disk: ssd}}\n"
    )
    compose = """services:
      db:
        image: db
        deploy:
          placement: {constraints: [node.labels.disk == ssd]}
          resources: {reservations: {memory: 2g}}
    """
    result = roost("explain db -f - --cluster cluster.yml", compose)
    _, affinity, memory = result.stdout.split("Refused on ")
    assert result.exit_code == 1
    assert re.findall(r"\w+-\d+", affinity) == [f"hdd-{n}" for n in range(1, 14)]
    assert re.findall(r"\w+-\d+", memory) == [f"ssd-{n}" for n in range(1, 8)]
    assert "(<stdin>:5)" in affinity
    assert re.search(r"2\s+GiB.*1\s+GiB", memory, re.DOTALL)


def test_a_service_is_known_by_dockers_name_for_it(roost):
    files = "-f examples/pi-and-jetson --cluster examples/pi-and-jetson/cluster.yml -p my_home"
    assert (
        roost(f"explain my_home_detector {files}").stdout
        == roost(f"explain detector {files}").stdout
        != ""
    )


def test_explain_alone_places_nothing_first(roost):
    result = roost(f"explain cache --alone {SHOP} -o json")
    (cache,) = workloads(result).values()
    assert (result.exit_code, cache["admitted"], cache["nodes"]) == (0, ["east-1", "east-2"], {})
    assert set(cache["refused"]) == {"west-1", "west-2", "gpu"}


def test_explain_summarises_many_workloads(roost):
    compose = "services:\n" + "".join(f"  s{n}: {{image: i}}\n" for n in range(30))
    command = "explain -f - --cluster examples/pi-and-jetson/cluster.yml"
    assert "and 20 more workloads" in roost(command, compose).stdout
    assert roost(f"{command} --all", compose).stdout.count("admitted on") == 30


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_an_example(roost, command):
    assert re.search(rf"Examples?:\n .*roost {command}", roost(f"{command} --help").stdout)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_reference_has_every_flag(name):
    page = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    sections = {part.partition("\n")[0]: part for part in page.split("\n## ")}
    text = sections.get(name) or sections["For incidents on a Swarm"]
    assert name in text
    flags = set(re.findall(r"(?<![\w-])--?[a-zA-Z][a-z-]*", text + sections["Inputs"]))
    options = [each for each in main.get_command(None, name).params if each.opts[0][0] == "-"]
    assert [each.opts for each in options if not flags.intersection(each.opts)] == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("paln", "Did you mean `plan`?"),
        ("plan -f examples/kubernetes-shop", "--cluster FILE"),
        (f"plan {PI} --scale detector", "NAME=N"),
        (f"plan {PI} --scale detector=-1", "NAME=N"),
        (f"plan {PI} --scale detector=99999999999", "at most"),
        (f"plan {PI} --time-limit nan", "number of seconds"),
        (f"plan {PI} --down jetson", "Did you mean `jetson-nano`?"),
        (f"explain detecter {PI}", "Did you mean `detector`?"),
        ("check k8s/ 'a b.yml'", "roost check -f k8s/ -f 'a b.yml'"),
        ("plan -f - --cluster -", "standard input can be read once"),
        ("plan -f absent.yml --cluster c", "absent.yml: There is no such file."),
        ("size --types examples/sizing/types.csv", "name a cluster with --kube-context, -H"),
        ("deploy -f compose.yml shop", "roost deploy -c FILE STACK"),
        ("deploy -c compose.yml --stack shop", "roost deploy -c FILE STACK"),
        ("deploy examples/drifted/compose.yml shop", "compose.yml is a file, which needs -c"),
    ],
)
def test_bad_usage_exits_with_2(roost, line, words):
    result = roost(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


@pytest.mark.parametrize("named", ["report", "report -n shop", "shop/report"])
def test_a_waiting_pod_with_no_owner_is_judged_alike_by_any_name(roost, named):
    dump = """
    - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {pods: "9"}}}
    - apiVersion: v1
      kind: Pod
      metadata: {name: report, namespace: shop}
      spec: {containers: [{name: main, image: example}]}
    """
    result = roost(f"explain {named} --cluster - -o json", f"kind: List\nitems:{dump}")
    assert "waits only for its scheduler" in json.loads(result.stdout)["notes"][-1]
