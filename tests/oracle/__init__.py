"""Differential tests: roost against the real kube-scheduler, on seeded random input."""
