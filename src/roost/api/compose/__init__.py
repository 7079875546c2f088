"""Workloads and their rules, written as a Compose file."""
