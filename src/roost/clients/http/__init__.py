"""Streams, TLS and HTTP/1.1: what the clients of Docker and Kubernetes, and the gateway, share."""
