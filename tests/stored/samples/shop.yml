version: "3.8"
x-idle: &idle
  image: lab/busybox
  command: [sh, -c, "trap exit TERM; sleep 9999 & wait"]
x-fast-or-pi: &fast-or-pi
  placement:
    constraints: [node.labels.fast ==~ yes, node.hostname ==~ pi]
services:
  web:
    <<: *idle
    environment: {EDITION: "${EDITION:-2}"}
    deploy:
      placement:
        constraints: [node.hostname ==~ jetson-nano]
  api:
    <<: *idle
    x-roost: [separate: cache]
    deploy: {replicas: 2}
  cache: *idle
  app: *idle
  sidecar:
    <<: *idle
    x-roost: [colocate: app]
  db:
    <<: *idle
    volumes: ["db:/data"]
    deploy:
      placement:
        constraints: [node.hostname ==~ nuc]
  files:
    <<: *idle
    volumes: ["files:/data"]
  # These two start on pi, and want to leave once nuc is labelled fast.
  paused:
    <<: *idle
    deploy: *fast-or-pi
  picky:
    <<: *idle
    environment: {NODE: "{{.Node.Hostname}}"}
    healthcheck: {test: test $$NODE != nuc, interval: 1s, retries: 1}
    deploy: *fast-or-pi
volumes:
  db:
  files:
