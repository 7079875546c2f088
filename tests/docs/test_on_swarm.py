"""The commands shown for a Swarm, on a real one."""

from pathlib import Path

import pytest

from tests.docs.shell import Shell, add_images
from tests.docs.stand_ins import sessions_in

NODES = ("pi", "jetson-nano")
SHOP = Path(__file__).with_name("files") / "compose.yml"


@pytest.fixture(scope="module")
def lab(swarm_lab):
    add_images(swarm_lab)
    return swarm_lab


@pytest.mark.parametrize("steps", sessions_in("swarm"))
def test_shown_commands_work(steps, lab, tmp_path):
    """A guide brings its own files to an empty Swarm. The rest share the stack `shop`."""
    is_guide = any(step.kind == "file" for step in steps)
    if is_guide:
        lab.reset()
    elif not lab.running("shop_api"):
        lab.roost("deploy", "-c", SHOP, "shop")
    Shell(tmp_path, lab).follow(steps)
