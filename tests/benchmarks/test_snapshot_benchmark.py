"""The benchmark plans against a snapshot that holds all of the mix's pods."""

import json

from benchmarks.snapshot import NEW_REPLICAS, main


def test_the_newcomer_is_placed_among_the_running_pods(tmp_path, capsys):
    assert main(["--scale", "0.05", "--runs", "1", "--keep", str(tmp_path)]) == 0

    assert "7,500 running pods on 250 nodes" in capsys.readouterr().out
    plan = json.loads((tmp_path / "plan.json").read_text())
    assert len(plan["workloads"][0]["nodes"]) == NEW_REPLICAS
    assert plan["warnings"] == []
