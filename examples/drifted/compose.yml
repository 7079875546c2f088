# A stack after a failover: cluster.yml has everything on the Pi. `roost rebalance` shows the way back.
services:
  camera:
    image: example/camera
    deploy:
      placement:
        constraints: [node.hostname ==~ jetson]
  db:
    image: example/db
    deploy:
      placement:
        constraints: [node.hostname == nas]
    x-roost:
      - move: never
  web:
    image: example/web
    deploy:
      replicas: 2
