"""A second scheduler for Kubernetes: follows the cluster, asks the engine, and binds."""
