import pytest

from roost.formats.rules import service_selector
from roost.model import Apart, Mode, MovePolicy, Near, On, Port, SameText, equals, holds, keys

MIB = 2**20
WEB, DB = service_selector("shop", "web"), service_selector("shop", "db")


def booked(reading):
    return {request.resource: request.amount for request in reading.workloads[0].requests}


def test_a_soft_constraint_in_a_stack(read):
    reading = read("""
        version: "3.7"
        services:
          sonar:
            image: registry.example:5000/sonar
            deploy:
              placement:
                constraints:
                - node.hostname ==~ gpu-box
    """)
    [sonar] = reading.workloads
    assert sonar.rules == (On(SameText(keys.NODE_HOSTNAME, "gpu-box"), 1),)
    assert (sonar.name, sonar.rules[0].origin.place) == ("sonar", "1.yml:8")
    assert (reading.stack, reading.uncounted, reading.warnings) == ("shop", {"sonar"}, [])
    assert "the stack shop" in reading.notes[0]


def test_a_version_1_service_that_avoids_its_own_label(read):
    text = """
        kv:
          image: kv
          mem_limit: 128m
          ports: [8500]
          labels:
            - com.example.type=kv
            - com.docker.swarm.affinities=["com.example.type!=kv"]
    """
    reading = read(text, scale={"kv": 3})
    [kv] = reading.workloads
    assert (kv.replicas, kv.ports, booked(reading)) == (3, (), {"memory": 128 * MIB})
    assert isinstance(kv.rules[0], Apart)
    assert holds(kv.rules[0].selector, kv.attributes)
    assert reading.uncounted == set()
    assert "plain engines" in reading.notes[0]


def test_a_stack_and_engines_book_different_things(read_web):
    text = """
        ports: ["80:80", "127.0.0.1:53:53/udp", {target: 1, published: 443, mode: host}, 90]
        deploy:
          resources:
            limits: {memory: 64m, cpus: 2}
            reservations: {memory: 32m, cpus: "0.25"}
    """
    stack, engines = read_web(text), read_web(text, run_as="engines")
    assert booked(stack) == {"cpu": 250_000_000, "memory": 32 * MIB}
    assert booked(engines) == {"cpu": 2_000_000_000, "memory": 64 * MIB}
    assert stack.workloads[0].ports == (Port(443),)
    assert engines.workloads[0].ports == (Port(80), Port(53, "udp", "127.0.0.1"), Port(443))


def test_generic_resources_and_devices(read_web):
    reading = read_web("""
        deploy:
          resources:
            reservations:
              generic_resources: [{discrete_resource_spec: {kind: fpga, value: 2}}]
              devices:
                - {capabilities: [compute, gpu], device_ids: ["0", "1"]}
                - {capabilities: [tpu], count: all}
    """)
    assert booked(reading) == {"fpga": 2, "gpu": 2, "tpu": 1}
    assert booked(read_web("gpus: all")) == {"gpu": 1}


def test_port_ranges(read_web):
    web = read_web("ports: ['8000-8001:80-81', '9000-9002:90']").workloads[0]
    assert web.ports == (Port(8000), Port(8001))
    assert web.rules == (Apart(WEB, at_most=2),)


def test_the_host_network_holds_the_containers_own_ports(read_web):
    web = read_web("network_mode: host\nports: ['8080:80']\nexpose: [53/udp]").workloads[0]
    assert web.ports == (Port(80), Port(53, "udp"))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("replicated", (Mode.REPLICATED, "service")),
        ("global", (Mode.GLOBAL, "service")),
        ("replicated-job", (Mode.REPLICATED, "job")),
        ("global-job", (Mode.GLOBAL, "job")),
    ],
)
def test_modes(read_web, mode, expected):
    web = read_web(f"deploy: {{mode: {mode}}}").workloads[0]
    assert (web.mode, web.kind) == expected


@pytest.mark.parametrize(
    ("text", "selector"),
    [
        ("links: ['db:alias']", DB),
        ("volumes_from: ['db:ro']", DB),
        ("network_mode: service:db", DB),
        ("volumes_from: ['container:old:rw']", equals(keys.CONTAINERS, "old")),
        ("external_links: [old]", equals(keys.CONTAINERS, "old")),
    ],
)
def test_dependencies_share_an_engine_but_not_a_swarm_node(read_web, text, selector):
    assert read_web(text).workloads[0].rules == (Near(selector, may_start=False),)
    stack = read_web(text, run_as="stack")
    assert stack.workloads[0].rules == ()
    assert "colocate" in stack.warnings[0].why


def test_platform_matches_what_nodes_report(read_web):
    [rule] = read_web("platform: linux/arm64/v8").workloads[0].rules
    assert holds(rule.predicate, {keys.NODE_OS: "linux", keys.NODE_ARCH: "aarch64"})
    assert not holds(rule.predicate, {keys.NODE_OS: "linux", keys.NODE_ARCH: "armv7l"})


def test_a_volume_driver_must_be_on_nodes_that_list_their_plugins(read_web):
    [rule] = read_web("volumes: ['v:/v']", "volumes: {v: {driver: ebs}}").workloads[0].rules
    assert holds(rule.predicate, {})
    assert holds(rule.predicate, {keys.NODE_PLUGINS: ("Volume/ebs:latest",)})
    assert not holds(rule.predicate, {keys.NODE_PLUGINS: ("Volume/local",)})


@pytest.mark.parametrize(
    ("text", "move", "has_local_data"),
    [
        ("volumes: ['plain:/d']", MovePolicy.NEVER, True),
        ("volumes: [/anonymous]", MovePolicy.NEVER, True),
        ("volumes: ['./d:/d', 'nfs:/n']", MovePolicy.NEVER, True),
        (r"volumes: ['C:\d:C:\d:ro']", MovePolicy.START_FIRST, False),
        ("volumes: ['/d:/d:ro', '/var/run/docker.sock:/s']", MovePolicy.START_FIRST, False),
        ("volumes: [{type: tmpfs, target: /t}]", MovePolicy.START_FIRST, False),
        ("volumes: ['nfs:/d']", MovePolicy.STOP_FIRST, False),
        ("volumes: ['zfs:/d']", MovePolicy.NEVER, True),
        ("volumes: ['odd:/d']", MovePolicy.NEVER, True),
        ("volumes: [{type: volume, source: ebs, target: /d}]", MovePolicy.STOP_FIRST, False),
        ("deploy: {update_config: {order: stop-first}}", MovePolicy.STOP_FIRST, False),
        ("volumes: ['plain:/d']\nx-roost: [move: stop-first]", MovePolicy.STOP_FIRST, True),
    ],
)
def test_how_a_replica_may_move(read_web, text, move, has_local_data):
    volumes = "volumes: {plain: , nfs: {driver_opts: {type: nfs4}}, ebs: {driver: ebs}, "
    volumes += "zfs: {driver: zfs}, odd: {driver: acme/odd}}"
    web = read_web(text, volumes).workloads[0]
    assert (web.move, web.local_data is not None) == (move, has_local_data)


def test_attributes(read_web):
    text = "labels: [a=container]\ndeploy: {replicas: 2, labels: {a: service, b: true}}"
    engines = read_web(text, run_as="engines").workloads[0].attributes
    assert (engines[keys.WORKLOAD], engines[keys.NAMESPACE]) == ("shop/web", "shop")
    assert (engines["labels.a"], engines["labels.b"]) == ("container", "true")
    assert engines["labels.com.docker.compose.service"] == "web"
    assert engines[keys.CONTAINERS] == ("shop_web_1", "shop_web_2", "shop-web-1", "shop-web-2")
    assert read_web(text).workloads[0].attributes["labels.com.docker.stack.namespace"] == "shop"
    assert read_web("container_name: w").workloads[0].attributes[keys.CONTAINERS] == ("w",)
    assert len(read_web("scale: 5000000").workloads[0].attributes[keys.CONTAINERS]) == 200


def test_rules_come_from_env_files_and_label_files(read_web, write):
    write("web.env", "SECRET=it's\nconstraint:disk==hdd\nconstraint:zone==east\n")
    write("web.labels", "roost.rules='[{separate: db}]'\n")
    text = "env_file: web.env\nenvironment: ['constraint:disk==ssd']\nlabel_file: web.labels"
    assert [(r.origin.text, r.origin.place) for r in read_web(text).workloads[0].rules] == [
        ("constraint:disk==ssd", "1.yml:5"),
        ("constraint:zone==east", "web.env:3"),
        ("separate: db", "web.labels:1"),
    ]


def test_a_top_level_x_roost_may_hold_anchors(read):
    reading = read("""
        x-roost: &shared
          - priority: 7
        services:
          web: {image: w, x-roost: [*shared, tolerate: gpu]}
    """)
    [web] = reading.workloads
    assert (web.priority, len(web.tolerations), reading.warnings) == (7, 1, [])


@pytest.mark.parametrize(
    ("text", "run_as", "words"),
    [
        ("deploy: {placement: {constraints: [node.role==worker]}}", "stack", None),
        ("deploy: {placement: {constraints: [node.role==~worker]}}", "stack", "refuses"),
        ("x-roost: [separate: db]", "stack", "x-roost needs `roost deploy`"),
        ("deploy: {labels: {roost.rules: '[separate: db]'}}", "stack", "controller"),
        ("deploy: {labels: {roost.rules: '[separate: db]'}}", "engines", "drops"),
        ("environment: ['constraint:disk==ssd']", "engines", "through roost's gateway"),
        ("mem_limit: 1g", "engines", None),
    ],
)
def test_the_route_is_noted_only_when_stock_tools_are_not_enough(read_web, text, run_as, words):
    routes = read_web(text, run_as=run_as).notes
    assert [words in route for route in routes] == ([True] if words else [])


@pytest.mark.parametrize(("memory", "is_doubted"), [("512", True), ("512m", False), (2**30, False)])
def test_memory_that_seems_to_lack_its_unit_gets_a_warning(read_web, memory, is_doubted):
    warnings = read_web(f"mem_limit: {memory}").warnings
    assert [each.origin.text for each in warnings] == ["mem_limit: 512"] * is_doubted
