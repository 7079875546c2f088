nodes:
  - name: rack
    count: 2
    zone: east
    cpus: 4
    memory: 8Gi
    labels: {disk: ssd}
  - name: blade
    count: 2
    zone: west
    cpus: 4
    memory: 8Gi
    labels: {disk: ssd}
  - name: nas
    zone: north
    cpus: 2
    memory: 4Gi
    labels: {disk: hdd}
