# Compose's version 1, with Classic Swarm's rules. No two of `store` share a node, so
# `--scale store=3` takes all three nodes and `--scale store=4` leaves one out.
store:
  image: example/store
  labels:
    - role=store
  environment:
    - affinity:role!=store
gateway:
  image: example/gateway
  ports:
    - "80:80"
  environment:
    - constraint:network==public
