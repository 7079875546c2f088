nodes:
  - name: edge
    engine_labels: {network: public}
  - name: inner
    count: 2
    engine_labels: {network: private}
