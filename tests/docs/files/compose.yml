version: "3.8"
services:
  api:
    image: nginx
    deploy:
      placement:
        constraints: [node.hostname ==~ pi]
  web:
    image: nginx
  consul:
    image: redis:alpine
    labels:
      roost.rules: "- {separate: consul, weight: 10}"
