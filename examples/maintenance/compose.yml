# A stack whose nodes need a reboot. `roost drain` shows how, and that the database must wait for its node.
services:
  web:
    image: example/web
    deploy:
      replicas: 2
      resources: {reservations: {cpus: "1"}}
      placement: {constraints: [node.role == worker]}
  api:
    image: example/api
    deploy:
      resources: {reservations: {cpus: "1"}}
      placement: {constraints: [node.role == worker]}
    x-roost:
      - colocate: cache
  cache:
    image: example/cache
    deploy:
      resources: {reservations: {cpus: "0.5"}}
  db:
    image: example/db
    volumes: [data:/var/lib/db]
    deploy:
      resources: {reservations: {cpus: "2"}}
volumes:
  data:
