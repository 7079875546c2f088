"""Lifts a Compose project's rules into the verbs, which can then be written for Kubernetes."""

from roost.intent.lifting.project import compose_to_kubernetes

__all__ = ["compose_to_kubernetes"]
