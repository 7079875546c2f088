import sys

from benchmarks import decision


def test_it_measures_every_kind_of_rule_and_the_peer(monkeypatch, capsys):
    monkeypatch.setattr(decision.gc, "freeze", lambda: None)
    monkeypatch.setattr(
        sys, "argv", ["decision", "--nodes", "20", "--containers", "100", "--decisions", "2"]
    )
    decision.main()
    printed = capsys.readouterr().out
    assert all(f"{kind}, new selector" in printed for kind in decision.RULES)
    assert "engine.plan, from scratch" in printed
