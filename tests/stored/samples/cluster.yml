version: 1
x-small: &small {cpus: 2, memory: 2g}
nodes:
  - name: pi
    <<: *small
    role: manager
    arch: armv7l
    ip: 10.0.0.1
    url: ssh://admin@pi
    images: [example/cached]
    engine_labels: [storage=zfs]
  - name: rack
    count: 2
    cpus: 8
    memory: 32Gi
    zone: east
    region: north
    labels: {disk: ssd}
    resources: {gpu: 2}
    running: {resident: 1}
  - {name: tainted, <<: *small, taints: ["dedicated=ml:NoSchedule"]}
  - {name: windows, <<: *small, os: windows}
  - {name: resting, <<: *small, state: drain}
