nodes:
  - {name: m, role: manager, cpus: 2, memory: 4GiB}
  - {name: a, cpus: 4, memory: 8GiB, running: {api: 1, cache: 1, web: 1}}
  - {name: b, cpus: 4, memory: 8GiB, running: {db: 1, web: 1}}
  - {name: c, cpus: 4, memory: 8GiB}
