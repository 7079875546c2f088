"""Text to model: YAML with lines, Compose, Kubernetes, Docker's JSON and the cluster file."""
