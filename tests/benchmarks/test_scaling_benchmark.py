"""The scaling benchmark runs and names what misses a target, as does the command for all."""

from benchmarks import __main__ as everything, scaling
from benchmarks.mix import DENSE
from benchmarks.roost_process import RoostRun


def test_the_example_and_the_first_size_of_each_mix_are_placed_whole(monkeypatch, capsys):
    monkeypatch.setattr(scaling, "TARGET_EXAMPLE_SECONDS", float("inf"))
    assert scaling.main(["--sizes", "1", "--runs", "1"]) == 0
    assert [row.split()[:3] for row in capsys.readouterr().out.splitlines()[1:]] == [
        ["example", "2", "4"],
        ["replicated", "500", "15,000"],
        ["dense", "500", "15,000"],
    ]


def test_each_missed_target_is_named():
    small = RoostRun(seconds=1, peak_megabytes=50, placed=15_000, unmet_rules=0, phases={})
    large = RoostRun(seconds=21, peak_megabytes=550, placed=149_000, unmet_rules=0, phases={})
    assert list(scaling.shortfalls(DENSE, [small, large])) == [
        "dense placed 149,000 of 150,000",
        "dense took 21 times as long",
        "dense took 11 times the memory",
    ]


def test_a_benchmark_that_fails_is_named_and_stops_no_other(monkeypatch, capfd):
    runs = {"check": [["--no-such-flag"]], "importing": [["--help"]]}
    monkeypatch.setattr(everything, "BENCHMARKS", runs)
    assert everything.main([]) == 1
    printed = capfd.readouterr().out
    assert "Times imports" in printed
    assert printed.endswith("or failed: check\n")
