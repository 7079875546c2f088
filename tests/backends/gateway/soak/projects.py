"""Compose projects whose containers keep a token in their storage, and report it at each start."""

from dataclasses import dataclass
from pathlib import Path
from random import Random

import yaml

from tests.labs.docker import IMAGE, DockerLab

# Each kind of storage is mounted at /KIND.
NAMED, FILE, BAKED, BIND = KINDS = ("named", "anonymous", "baked", "bind")
ANONYMOUS = (FILE, BAKED)
IMAGE_WITH_VOLUME = "lab/with-volume"
# `ln` is atomic, so neither a kill nor a second replica can leave half a token.
SCRIPT = """
trap exit TERM
for kind in $KINDS; do
  if [ ! -e /$kind/token ]; then
    cat /proc/sys/kernel/random/uuid > /$kind/$HOSTNAME
    ln /$kind/$HOSTNAME /$kind/token
  fi
  found="$found $kind=$(cat /$kind/token)"
done
echo $HOSTNAME $SERVICE $found > /witness/starts
sleep 999999 & wait
"""


@dataclass(frozen=True)
class Service:
    project: str
    kinds: tuple[str, ...]
    restart: str = "no"
    asks_to_move: bool = False


# Most have one kind of storage, since a second could hold them in place and so hide a fault.
SERVICES = {
    "db": Service("shop", (NAMED,), restart="always"),
    "cart": Service("shop", (FILE,), restart="always", asks_to_move=True),
    "pages": Service("blog", (BIND,), asks_to_move=True),
    "index": Service("blog", (BAKED,)),
    "worker": Service("farm", (FILE, BIND), restart="always"),
}
SCALED = "worker"


def make_image_with_volume(lab: DockerLab) -> None:
    archive = lab.folder / "with-volume.tar"
    model = lab.docker("create", IMAGE)
    lab.docker("commit", "--change", f"VOLUME /{BAKED}", model, IMAGE_WITH_VOLUME)
    lab.docker("rm", model)
    lab.docker("save", "-o", archive, IMAGE_WITH_VOLUME)
    for node in lab.names[1:]:
        lab.docker("load", "-i", archive, node=node)


class Project:
    def __init__(self, name: str, lab: DockerLab, witness: Path, dice: Random) -> None:
        self.name, self.file = name, lab.folder / f"{name}.yml"
        self.replicas = {key: 1 for key, each in SERVICES.items() if each.project == name}
        if SCALED in self.replicas:
            self.replicas[SCALED] = 2
        self._engines, self._witness, self._dice = lab.names, witness, dice
        self._edition = 0
        self.change()

    def change(self) -> None:
        """Each service also comes to prefer some engine, which tempts the gateway to move it."""
        self._edition += 1
        self._lures = {name: self._dice.choice(self._engines) for name in self.replicas}
        self.is_changed = True

    def rescale(self) -> None:
        self.replicas[SCALED] = self._dice.choice(sorted({1, 2, 3} - {self.replicas[SCALED]}))

    def write(self) -> None:
        services = {name: self._service(name) for name in self.replicas}
        volumes = {name: None for name in services if NAMED in SERVICES[name].kinds}
        self.file.write_text(yaml.dump({"services": services, "volumes": volumes}))

    def _service(self, name: str) -> dict:
        service = SERVICES[name]
        mounts = {
            NAMED: f"{name}:/{NAMED}",
            FILE: f"/{FILE}",
            # Of a lab node's folders, only /etc is both its own and kept over a restart.
            BIND: f"/etc/soak/{self.name}/{name}:/{BIND}",
        }
        return {
            "image": IMAGE_WITH_VOLUME if BAKED in service.kinds else IMAGE,
            "pull_policy": "never",
            "command": ["sh", "-c", SCRIPT.replace("$", "$$")],
            "restart": service.restart,
            "scale": self.replicas[name],
            "environment": [
                f"SERVICE={name}",
                f"KINDS={' '.join(service.kinds)}",
                f"EDITION={self._edition}",
                f"constraint:node==~{self._lures[name]}",
                *(["reschedule:on-node-failure"] if service.asks_to_move else []),
            ],
            "volumes": [
                # A pipe can be written even on a read-only mount.
                f"{self._witness}:/witness:ro",
                *(mounts[kind] for kind in service.kinds if kind in mounts),
            ],
        }
