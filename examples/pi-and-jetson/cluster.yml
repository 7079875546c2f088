nodes:
  - name: pi
    role: manager
    arch: armv7l
    cpus: 4
    memory: 4g
  - name: jetson-nano
    arch: aarch64
    cpus: 4
    memory: 4g
    resources: {gpu: 1}
