nodes:
  - name: east
    count: 2
    zone: east
    cpus: 4
    memory: 8Gi
    labels: {disk: ssd}
  - name: west
    count: 2
    zone: west
    cpus: 4
    memory: 8Gi
  - name: gpu
    zone: west
    cpus: 8
    memory: 32Gi
    resources: {nvidia.com/gpu: 1}
    taints: ["dedicated=ml:NoSchedule"]
