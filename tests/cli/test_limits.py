"""Past each limit on input, the real process says so, with little memory to do it in."""

import json
import os
import resource
import subprocess
import sys

import pytest

MEMORY_CAP = 700 * 2**20
WEB = "services: {web: {image: w}}"
ONE_NODE = "nodes: [{name: a}]"


def run(folder, arguments, stdin=None):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        stdin=stdin,
        capture_output=True,
        text=True,
        check=False,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
    )


@pytest.fixture
def refusal(tmp_path):
    """What `roost plan` says of the files, of which `f` has the workloads and `c` the cluster."""

    def refuse(files, workloads="f", stdin=None):
        for name, text in {"f": WEB, "c": ONE_NODE, **files}.items():
            (tmp_path / name).write_text(text)
        result = run(tmp_path, ["-m", "roost", "plan", "-f", workloads, "--cluster", "c"], stdin)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        return result.stderr

    return refuse


def services(count, body):
    return "services:\n" + "".join(f"  s{n}: {{{body}}}\n" for n in range(count))


def controller(kind, name="a", pod=None, **spec):
    template = {"spec": {"containers": [{"name": "c"}], **(pod or {})}}
    group = "batch" if kind == "Job" else "apps"
    head = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": name}}
    return json.dumps({**head, "spec": {"template": template, **spec}}) + "\n"


def labels(count):
    return "{" + ", ".join(f"k{n}: v" for n in range(count)) + "}"


def tenfold_aliases(levels, first="x"):
    lines = [f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(levels)]
    return f"x-0: &a0 {first}\n" + "".join(lines)


BY_ORDINAL = {
    "topologySpreadConstraints": [
        {"maxSkew": 1, "topologyKey": "z", "matchLabelKeys": ["apps.kubernetes.io/pod-index"]}
    ]
}
DOUBLING_INCLUDES = {f"i{n}": f"include: [i{n + 1}, i{n + 1}]" for n in range(30)} | {"i30": WEB}
EXTENDS_CHAIN = "".join(f"  s{n}: {{extends: s{n + 1}}}\n" for n in range(60))

PAST_A_LIMIT = {
    "YAML nesting": ({"f": "a: " + "[" * 101}, "f:1: Values are nested more than 100 deep"),
    "JSON nesting": ({"c": '{"a":' * 1_000_000}, "c:1: Values are nested too deep"),
    "nested Lists": (
        {"f": '{"kind": "List", "items": [' * 20 + "]}" * 20},
        "f:1: lists are nested too deep",
    ),
    "a number for items": ({"f": '{"kind": "List", "items": 1e999}'}, "f:1: items must be a list"),
    "aliases": ({"f": tenfold_aliases(9) + WEB}, "Aliases expand to more than"),
    "Compose values": ({"f": tenfold_aliases(6) + WEB}, "more than 1,000,000 values"),
    "long variables": (
        {".env": "A=" + "x" * 10**6, "f": services(2000, "image: a$A")},
        "more than 1,000,000 values",
    ),
    "include depth": (
        {"f": "include: [i0]"} | {f"i{n}": f"include: [i{n + 1}]" for n in range(60)},
        "`include` may go 50 deep",
    ),
    "include fan-out": ({"f": "include: [i0]", **DOUBLING_INCLUDES}, "take in 2,000 files"),
    "include cycle": ({"f": "include: [i]", "i": "include: [f]"}, "i:1: this `include` leads back"),
    "large includes": (
        {"f": f"include: [{'i, ' * 100}]", "i": tenfold_aliases(5) + WEB},
        "more than 1,000,000 values",
    ),
    "documents": ({"f": f"{WEB}\n---\n" * 6000}, "f:10001: a project can have at most 5,000"),
    "extends depth": ({"f": f"services:\n{EXTENDS_CHAIN}"}, "chained more than 50 deep"),
    "extends cycle": ({"f": "services: {a: {extends: b}, b: {extends: a}}"}, "in a circle"),
    "extends fan-out": (
        {"f": services(1000, "extends: base") + f"  base: {{image: b, labels: {labels(5000)}}}"},
        "more than 1,000,000 values",
    ),
    "ports": (
        {"f": services(1000, "image: w, ports: ['1-65535:1-65535']")},
        "f:5: with its ranges written out, this project has more than 250,000 ports",
    ),
    "nodes over documents": (
        {"c": "---\n".join(f"nodes: [{{name: n{n}, count: 60000}}]\n" for n in range(100))},
        "c:3: Cluster files can have at most 100,000 nodes",
    ),
    "labels on counted nodes": (
        {"c": f"nodes: [{{name: n, count: 100000, labels: {labels(5000)}}}]"},
        "c:1: With each `count` written out, the nodes have more than 10,000,000 labels",
    ),
    "replicas": ({"f": services(1, "image: w, scale: 10000001")}, "from 0 to 10,000,000"),
    "parallelism": ({"f": controller("Job", parallelism=2**31)}, "from 0 to 10,000,000"),
    "running": (
        {"c": "nodes: [{name: a, running: {web: 999999999999}}]"},
        "c:1: `web` can be at most 10,000,000",
    ),
    "replicas in all": ({"f": services(3, "image: w, scale: 9000000")}, "20,000,000 in all"),
    "running in all": (
        {"c": "nodes: [{name: a, count: 1000, running: {web: 1000000}}]"},
        "f:1: The workloads have 1,000,000,000 replicas",
    ),
    "global services in all": (
        {
            "f": services(1001, "image: w, deploy: {mode: global}"),
            "c": "nodes: [{name: a, count: 20000}]",
        },
        "20,000,000 in all",
    ),
    "pods told apart": (
        {
            "f": "".join(
                controller("StatefulSet", f"s{n}", BY_ORDINAL, replicas=10_000) for n in range(500)
            )
        },
        "f:21: a selector names pods by their ordinals",
    ),
}


@pytest.mark.parametrize(("files", "words"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_input_past_a_limit_is_refused(refusal, files, words):
    assert words in refusal(files)


@pytest.mark.parametrize(
    ("start", "size", "words"),
    [("a: ", 2**27, "128 MiB, the limit for all but JSON"), ('{"a": ', 2**31, "2,048 MiB")],
)
def test_a_large_file_is_refused_unread(refusal, tmp_path, start, size, words):
    (tmp_path / "large").write_text(start + " " * 2**16)
    os.truncate(tmp_path / "large", size + 1)
    assert refusal({}, "large").startswith(f"large: It is over {words}")


def test_endless_zeros_are_refused(refusal):
    assert refusal({}, "/dev/zero").startswith("/dev/zero: It is over 128 MiB")


@pytest.mark.parametrize(
    ("line", "words"), [("a: 1", "over 128 MiB"), ('{"a": 1}', "too large for the memory")]
)
def test_an_endless_pipe_is_refused(refusal, line, words):
    with subprocess.Popen(["yes", line], stdout=subprocess.PIPE) as endless:
        assert refusal({}, "-", endless.stdout).startswith(f"<stdin>: It is {words}")


def test_links_in_a_folder_lead_to_no_loop(refusal, tmp_path):
    (tmp_path / "app").mkdir()
    for name, target in {"again": ".", "up": "..", "z.yml": "z.yml"}.items():
        (tmp_path / "app" / name).symlink_to(target)
    assert refusal({}, "app").startswith("app/z.yml: It can't be read: Too many levels")


def test_a_folder_is_bounded_as_a_whole(refusal, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", 2**26)
    for number in range(40):
        (tmp_path / "app" / f"{number}.yml").symlink_to("../large")
    assert "more than 2,048 MiB of YAML and JSON" in refusal({}, "app")


def test_folders_nest_only_so_deep(refusal, tmp_path):
    tmp_path.joinpath(*"d" * 110).mkdir(parents=True)
    assert "nested over 100 deep" in refusal({}, "d")


def test_the_largest_cluster_in_view_is_within_the_limits(tmp_path):
    (tmp_path / "f").write_text(services(100, "image: w, scale: 15000"))
    (tmp_path / "c").write_text(f"nodes: [{{name: n, count: 50000, labels: {labels(20)}}}]")
    script = (
        "from roost.inputs.load import ReadOptions, load;"
        "problem = load(['f'], ['c'], ReadOptions()).problem;"
        "print(len(problem.nodes), sum(each.replicas for each in problem.workloads))"
    )
    assert run(tmp_path, ["-c", script]).stdout.split() == ["50000", "1500000"]
