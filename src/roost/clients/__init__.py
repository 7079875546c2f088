"""Clients of Docker's and Kubernetes' APIs, and the HTTP under both."""
