"""The names of the attributes that predicates test. Every dialect is read into these."""

# Nodes. The spelling is that of roost's rule expressions.
NODE_NAME = "node.name"  # Unique in a cluster; always equal to `Node.name`.
NODE_ID = "node.id"
NODE_HOSTNAME = "node.hostname"
NODE_ROLE = "node.role"
NODE_IP = "node.ip"
NODE_OS = "node.platform.os"
NODE_ARCH = "node.platform.arch"  # As `uname -m` says it: x86_64, aarch64, armv7l.
NODE_IMAGES = "node.images"  # Several values: each stored image's ID, `repo:tag` and `repo`.
NODE_PLUGINS = "node.plugins"  # Several values, each `TYPE/NAME`. Absent when unknown.
NODE_FEATURES = "node.features"  # Several values. Absent when unknown.
NODE_LABEL = "node.labels."
ENGINE_LABEL = "engine.labels."
# Each of these has a value of its own on every node.
NODE_IDENTITIES = (
    NODE_NAME,
    NODE_ID,
    NODE_HOSTNAME,
    NODE_IP,
    NODE_LABEL + "kubernetes.io/hostname",
)

# Workloads.
WORKLOAD = "workload"  # `STACK/SERVICE` or `NAMESPACE/NAME`, however the workload is shown.
NAMESPACE = "namespace"  # The namespace, stack or Compose project.
CONTAINERS = "containers"  # Several values: the names and IDs that its containers go by.
VOLUMES = "volumes"  # Several values: those that only one node can use at a time.
LABEL = "labels."
NAMESPACE_LABEL = "namespace.labels."
