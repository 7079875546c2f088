# Every `hunter2` is something that a snapshot must not hold.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Node
metadata:
  name: n1
  labels: {kubernetes.io/hostname: n1, join-secret: hunter2-1}
  annotations: {note: hunter2}
status: {allocatable: {cpu: 2, memory: 4Gi, pods: 20}}
---
apiVersion: v1
kind: Node
metadata:
  name: n2
  labels: {kubernetes.io/hostname: n2, join-secret: hunter2-2, auth-tier: gold}
status: {allocatable: {cpu: 2, memory: 4Gi, pods: 20}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  csi: {driver: disks.test, volumeHandle: hunter2, volumeAttributes: {password: hunter2}}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: auth-tier, operator: In, values: [gold]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: shop, labels: {password: hunter2}}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop, labels: {password: hunter2}}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web, api-token: hunter2}
      annotations: {note: hunter2}
    spec:
      imagePullSecrets: [{name: hunter2}]
      containers:
        - name: main
          image: example/hunter2
          command: [serve, --password=hunter2]
          env: [{name: PASSWORD, value: hunter2}]
          resources: {requests: {cpu: 500m}}
      volumes: [{name: keys, secret: {secretName: hunter2}}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: join-secret, labelSelector: {matchLabels: {app: web}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: shop}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec: {containers: [{name: main, image: agent}]}
---
apiVersion: v1
kind: Pod
metadata: {name: db, namespace: shop}
spec:
  schedulerName: volcano
  containers: [{name: main, image: db}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
---
apiVersion: v1
kind: Pod
metadata: {name: lost, namespace: shop}
spec:
  containers: [{name: main, image: db}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: absent}}]
