"""Workloads and their rules, written for Kubernetes."""
