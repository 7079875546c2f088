"""A second scheduler for Kubernetes: follows the cluster, asks the engine, and binds."""

from roost.backends.kubernetes.scheduler.leading import Scheduler, Settings

__all__ = ["Scheduler", "Settings"]
