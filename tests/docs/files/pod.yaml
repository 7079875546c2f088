apiVersion: v1
kind: Pod
metadata: {name: web-5d9c7-x2x4q, namespace: shop}
spec:
  containers: [{name: web, image: nginx}]
