nodes:
  - {name: pi, role: manager}
  - {name: jetson-nano}
