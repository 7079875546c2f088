"""What both differential tests share: their size, their seed, and running roost on files."""

import json
import os
from pathlib import Path

from click.testing import CliRunner

from roost.cli.main import main
from tests.labs.kube_api import Object

SEED = os.environ.get("ROOST_ORACLE_SEED", "1")
VERDICTS = int(os.environ.get("ROOST_ORACLE_VERDICTS", "400"))
REPLAYS = int(os.environ.get("ROOST_ORACLE_REPLAYS", "5"))


def run_roost(command: list[str], dump: Object, manifests: list[Object], folder: Path) -> Object:
    """roost's JSON answer. The files stay in `folder`, so that a failure can be run again."""
    cluster, workloads = folder / "cluster.json", folder / "workloads.json"
    cluster.write_text(json.dumps(dump, indent=1))
    listing = {"apiVersion": "v1", "kind": "List", "items": manifests}
    workloads.write_text(json.dumps(listing, indent=1))
    arguments = [*command, "-f", str(workloads), "--cluster", str(cluster), "-o", "json"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code in (0, 1), f"roost {' '.join(arguments)}\n{result.stderr}"
    return json.loads(result.stdout)
