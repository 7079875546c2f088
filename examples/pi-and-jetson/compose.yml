# A Swarm stack for a small home cluster. `==~` is a wish: there if possible, else elsewhere.
services:
  detector:
    image: example/detector
    deploy:
      placement:
        constraints:
          - node.hostname ==~ jetson-nano
      resources:
        reservations:
          memory: 1g
  dashboard:
    image: example/dashboard
    deploy:
      placement:
        constraints:
          - node.role == manager
  sensors:
    image: example/sensors
    deploy:
      mode: global
