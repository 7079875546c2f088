# The rights that `roost drain --apply` needs. Bind the role to whoever runs it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: roost-drain}
rules:
  # To cordon a node, and to have its pods replaced.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get, list]}
  # To try a replacement by a dry run, before the old pod is evicted. roost creates no pod, but RBAC
  # can't limit the right to dry runs. Without these two, it evicts untried, as kubectl does.
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get]}
  # To plan.
  - apiGroups: [""]
    resources:
      - limitranges
      - namespaces
      - persistentvolumeclaims
      - persistentvolumes
      - replicationcontrollers
      - resourcequotas
    verbs: [list]
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list]}
  # For --rolling: a kubelet renews its lease, which shows that its node is back.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
