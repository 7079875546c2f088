"""Seeded Compose projects of several files, for comparison with the real Compose."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path

_SIZES = ["64m", "128M", "1g", "1.5GB", "2GiB", "512 mb", "300000k", "67108864", "0.25g"]
_CPUS = ["0.5", "2", "0.125", "1.25"]
_CONSTRAINTS = ["node.role==worker", "node.role == manager", "node.labels.disk!=hdd"]
_PORTS = [
    *("80", "3000-3001", "80:80", "81:80", "22:22", "53:53/udp", "53:53", "8000-8001:80-81"),
    *("8000:80", "9000-9002:80", "127.0.0.1:80:80", "127.0.0.1::53/udp", "[::1]:70:71"),
    *("0.0.0.0:443:443/TCP", "0:90"),
]
_DATA_VOLUMES = ["data:/data", "./here:/data", "/srv:/data:ro"]
_OTHER_VOLUMES = ["/cache", "nfs:/share", "../up:/up:ro,z"]
_LABEL_VALUES = ["true", "no", "010", "1.10", "1e3", "1_000", "0x1f", "plain", "~", "'a=b'", "''"]
_TEMPLATES = [
    *("$WORD", "${WORD}x", "$$WORD", "a$", "${NONE}", "${EMPTY:-d}", "${EMPTY-d}", "${NONE-d}"),
    *("${WORD:+alt}", "${EMPTY+alt}", "${EMPTY:+alt}", "${NONE:-${WORD:-z}}", "${QUOTED}"),
    *("${WORD:?}-${EMPTY?}", "${NONE:-{x}}", "$1 $-", "${DERIVED}", "${COMPOSE_PROJECT_NAME}"),
]
_DOTENV_LINES = [
    *("WORD=dot", "export WORD=exported", "WORD: colon", "WORD = spaced # comment", "WORD=a#b"),
    *("EMPTY=", "# comment", "", "QUOTED='$WORD \\n'", 'QUOTED="$WORD\\t\\"x\\" \\$y" # c'),
    *('QUOTED="two\nlines"', "DERIVED=${WORD:-none}-$NONE", "COUNT=2", "SIZE=256m", "PORT=8080"),
]


class Raw(str):
    """YAML text, written as it is."""


@dataclass
class Tagged:
    tag: str
    value: object


@dataclass
class RandomProject:
    files: list[str] = field(default_factory=list)
    environ: dict[str, str] = field(default_factory=dict)
    profiles: tuple[str, ...] = ()
    name: str | None = None


def write_project(seed: int, folder: Path) -> RandomProject:
    return _Writer(random.Random(seed), folder).write()


def _flow(value: object) -> str:
    if isinstance(value, Tagged):
        return f"{value.tag} {_flow(value.value)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return value if isinstance(value, Raw) else json.dumps(value)


class _Writer:
    def __init__(self, rng: random.Random, folder: Path) -> None:
        self.rng = rng
        self.folder = folder

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def some(self, choices: list) -> list:
        return self.rng.sample(choices, self.rng.randint(1, min(3, len(choices))))

    def write(self) -> RandomProject:
        rng, project = self.rng, RandomProject()
        project.environ = {"WORD": "outer"} if self.chance(0.3) else {}
        project.profiles = rng.choice([(), (), ("debug",), ("debug", "extra"), ("*",)])
        project.name = "given" if self.chance(0.2) else None
        self.dotenv(".env", "WORD=first\nEMPTY=\n")
        self.dotenv("part/.env", "WORD=inner\n")
        base = self.service(extends="root", is_extended=True)
        self.save("lib/common.yml", {"root": self.service(), "base": base})
        self.save("part/part.yml", {"included": self.service(), "second": self.service()})
        self.save("part/more.yml", {"included": self.service(override=True)})

        names = ["web", "db", "job"][: rng.randint(1, 3)]
        services = {}
        library = {"file": "lib/common.yml", "service": "base"}
        bases = [rng.choice([None, None, library, *names[:index]]) for index in range(len(names))]
        for index, name in enumerate(names):
            services[name] = self.service(extends=bases[index], is_extended=name in bases)
            if index and self.chance(0.3):
                services[name]["profiles"] = self.some(["debug", "extra", "other"])
        top: dict[str, object] = {"volumes": {"data": None, "nfs": {"driver": "shared"}}}
        if self.chance(0.3):
            top["name"] = rng.choice(["named", "app-${COUNT:-1}"])
        if self.chance(0.4):
            merged = {"path": ["part/part.yml", "part/more.yml"]}
            top["include"] = [rng.choice(["part/part.yml", merged])]
            names.append("included")
            if self.chance(0.3):
                services["included"] = self.service(override=True)
        project.files.append(self.save("compose.yml", services, top))
        for number in range(rng.randint(0, 2)):
            overrides: dict = {name: self.service(override=True) for name in self.some(names)}
            if self.chance(0.1):
                overrides["db"] = Tagged("!reset", None)
            project.files.append(self.save(f"override-{number}.yml", overrides))
        return project

    def dotenv(self, name: str, start: str) -> None:
        lines = self.rng.sample(_DOTENV_LINES, self.rng.randint(0, 6))
        self.put(name, start + "\n".join(lines) + self.rng.choice(["", "\n"]))

    def save(self, name: str, services: dict, top: dict | None = None) -> str:
        lines = [f"x-{Path(name).stem}: &shared {_flow(self.settings(tags=False))}"]
        lines += [f"{key}: {_flow(value)}" for key, value in (top or {}).items()]
        lines += ["services:", *(f"  {key}: {_flow(value)}" for key, value in services.items())]
        return self.put(name, "\n".join(lines) + "\n")

    def put(self, name: str, text: str) -> str:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return str(path)

    def service(
        self, *, extends: object = None, override: bool = False, is_extended: bool = False
    ) -> dict:
        service = self.settings(tags=override or extends is not None)
        if extends is not None and is_extended:
            # Where a chain sets one entry to a, b and a again, Compose ends with b; roost with a.
            deploy = {key: value for key, value in self.deploy(True).items() if key != "labels"}
            return {"image": "example", "extends": extends, "deploy": deploy}
        # Compose lets an anchor's value show through a key that is reset; roost removes the key.
        if self.chance(0.3) and not any(_flow(v).startswith("!reset") for v in service.values()):
            service["<<"] = Raw("*shared")
        if extends is not None:
            service["extends"] = extends
        return service if override else {"image": "example", **service}

    def pick(self, makers: dict, probability: float, tags: bool) -> dict:
        picked = {}
        for key, make in makers.items():
            if self.chance(probability):
                picked[key] = value = make()
                if tags and self.chance(0.25):
                    # Compose leaves a tag inside `!override`, or a scalar right after it, as text.
                    can_override = not isinstance(value, Raw) and "!reset" not in _flow(value)
                    if can_override and "!override" not in _flow(value) and self.chance(0.6):
                        picked[key] = Tagged("!override", value)
                    else:
                        picked[key] = Tagged("!reset", None)
        return picked

    def settings(self, *, tags: bool) -> dict:
        rng = self.rng
        makers = {
            "deploy": lambda: self.deploy(tags),
            "labels": lambda: self.labels(tags),
            "environment": self.environment,
            "ports": lambda: [self.port() for _ in range(rng.randint(1, 3))],
            "volumes": lambda: self.some([rng.choice(_DATA_VOLUMES), *_OTHER_VOLUMES]),
            "x-roost": lambda: self.some([*_CONSTRAINTS, {"separate": "web", "weight": 5}]),
        }
        # These are rare because Compose refuses one that differs from its twin under `deploy`.
        twins = {"mem_limit": self.size, "mem_reservation": self.size, "scale": self.count}
        return self.pick(makers, 0.5, tags) | self.pick(twins, 0.015, tags)

    def deploy(self, tags: bool) -> dict:
        rng = self.rng
        amounts = {"memory": self.size, "cpus": lambda: rng.choice([Raw, str])(rng.choice(_CPUS))}
        reservations = amounts | {
            "generic_resources": lambda: [
                {"discrete_resource_spec": {"kind": kind, "value": rng.randint(1, 2)}}
                for kind in self.some(["ssd", "fpga"])
            ],
            "devices": lambda: [{"capabilities": ["gpu"], "count": rng.choice([1, 2, "all"])}],
        }
        placement = {
            "constraints": lambda: self.some([*_CONSTRAINTS, "node.labels.n == ${COUNT:-0}"]),
            "preferences": lambda: [{"spread": f"node.labels.{k}"} for k in self.some(["z", "r"])],
            "max_replicas_per_node": lambda: rng.randint(0, 3),
        }
        resources = {
            "limits": lambda: self.pick(amounts, 0.6, tags),
            "reservations": lambda: self.pick(reservations, 0.5, tags),
        }
        makers = {
            "replicas": self.count,
            "labels": lambda: self.labels(tags),
            "placement": lambda: self.pick(placement, 0.6, tags),
            "resources": lambda: self.pick(resources, 0.6, tags),
            "update_config": lambda: {"order": rng.choice(["start-first", "stop-first"])},
        }
        return self.pick(makers, 0.5, tags)

    def count(self) -> object:
        return self.rng.choice([0, 1, 3, "4", "${COUNT:-5}"])

    def size(self) -> str:
        return self.rng.choice([*_SIZES, "${SIZE:-32m}"])

    def port(self) -> object:
        rng = self.rng
        if self.chance(0.6):
            return rng.choice([*_PORTS, "${PORT:-88}:80", 8500])
        optional = {
            "published": lambda: rng.choice([80, "81", 53, "${PORT:-88}"]),
            "protocol": lambda: rng.choice(["tcp", "udp"]),
            "mode": lambda: rng.choice(["host", "host", "ingress"]),
        }
        return {"target": rng.choice([80, 53]), **self.pick(optional, 0.7, False)}

    def labels(self, tags: bool) -> object:
        rng = self.rng
        names = self.some(["team", "tier", "a.b", "app"])
        if self.chance(0.5):
            return [rng.choice([name, *[f"{name}={rng.choice(_TEMPLATES)}"] * 4]) for name in names]

        def value() -> str:
            return Raw(rng.choice(_LABEL_VALUES)) if self.chance(0.5) else rng.choice(_TEMPLATES)

        return self.pick(dict.fromkeys(names, value), 1, tags)

    def environment(self) -> object:
        disk = self.rng.choice(["constraint:disk==ssd", "constraint:disk==~hdd"])
        entries = self.some([disk, "affinity:container!=x*", "A=b"])
        return entries if self.chance(0.6) else dict(entry.split("=", 1) for entry in entries)
