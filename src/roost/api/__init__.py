"""The Python API. Its public names are those that `roost` exports.

The modules here are what people describe work with, starting from `workloads` and `verbs`. The
packages do something with it. Their `__init__` files stay empty where that lets a script write
for Kubernetes with only the standard library loaded.
"""
