version: "3.8"
services:
  web:
    image: lab/busybox
    command: [sh, -c, "trap exit TERM; sleep 9999 & wait"]
    # A task stays unhealthy until it is let in, so a move stays half done.
    healthcheck: {test: test -e /tmp/let-in, interval: 1s, start_period: 1h}
    deploy:
      replicas: 4
      placement:
        constraints: [node.labels.fast ==~ yes]
