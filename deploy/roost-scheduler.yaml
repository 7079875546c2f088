# roost as a second scheduler. Build the image from deploy/Dockerfile, push it, and name it below.
apiVersion: v1
kind: Namespace
metadata:
  name: roost
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: roost-scheduler, namespace: roost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: roost-scheduler}
rules:
  - {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # For preemption.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  # For volumes. Only WaitForFirstConsumer claims need the patch.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch, patch]
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: roost-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: roost-scheduler}
subjects: [{kind: ServiceAccount, name: roost-scheduler, namespace: roost}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: roost-scheduler, namespace: kube-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [roost]
    verbs: [get, update]
---
# Made here, since the right to create a Lease can't be limited to one name.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: roost, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: roost-scheduler, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: roost-scheduler}
subjects: [{kind: ServiceAccount, name: roost-scheduler, namespace: roost}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: roost-scheduler, namespace: roost}
spec:
  replicas: 2
  selector:
    matchLabels: {app: roost-scheduler}
  template:
    metadata:
      labels: {app: roost-scheduler}
    spec:
      serviceAccountName: roost-scheduler
      priorityClassName: system-cluster-critical
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: roost-scheduler}
      containers:
        - name: scheduler
          image: registry.example/roost # A reserved name, under which no stranger can publish.
          args: [scheduler, --metrics=:9464]
          ports: [{name: metrics, containerPort: 9464}]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          # /healthz fails while the API server is away, which a restart would not mend.
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
