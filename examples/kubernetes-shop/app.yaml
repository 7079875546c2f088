# One cache on each node at most, the web servers even across zones, and a job on the GPU node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache
spec:
  replicas: 2
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: cache}
      nodeSelector: {disk: ssd}
      containers:
        - name: cache
          image: example/cache
          resources:
            requests: {cpu: 500m, memory: 4Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 6
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: web}
      containers:
        - name: web
          image: example/web
          resources:
            requests: {cpu: "1", memory: 1Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: recommendations
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - {key: dedicated, value: ml, effect: NoSchedule}
      containers:
        - name: train
          image: example/recommendations
          resources:
            limits: {nvidia.com/gpu: 1}
