nodes:
  - name: pi
    role: manager
    running: {camera: 1, db: 1, web: 2}
  - name: jetson
  - name: nas
