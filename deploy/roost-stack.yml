# Runs the controller on a manager, where Swarm restarts it:
#
#   ROOST_IMAGE=roost docker stack deploy -c deploy/roost-stack.yml roost
version: "3.8"

services:
  controller:
    image: ${ROOST_IMAGE:-roost}
    command: [controller, --metrics, ":9464"]
    read_only: true
    volumes:
      - type: bind
        source: ${ROOST_DOCKER_SOCKET:-/var/run/docker.sock}
        target: /var/run/docker.sock
    # Time to undo the steering of a move that is under way.
    stop_grace_period: 30s
    healthcheck:
      test:
        - CMD
        - python3
        - -ISc
        - >-
          import http.client as h;
          c = h.HTTPConnection('127.0.0.1', 9464, timeout=5);
          c.request('GET', '/healthz');
          r = c.getresponse();
          print(r.read().decode());
          raise SystemExit(r.status != 200)
      interval: 30s
      timeout: 10s
      retries: 4
      start_period: 60s
    deploy:
      replicas: 1
      placement:
        constraints:
          - node.role == manager
      restart_policy:
        condition: any
        delay: 5s
