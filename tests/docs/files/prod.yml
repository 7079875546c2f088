services:
  web:
    deploy: {replicas: 2}
