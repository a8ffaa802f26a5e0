# docker compose -f docker/compose.yaml up --build
#
# The services listen on their containers' own network. A scheduler runs whatever it is sent, and
# its dashboard asks for no password, so ports are published on the host's loopback only.
name: dask-dimred

x-service: &service
  build: {context: .., dockerfile: docker/Dockerfile, target: runtime}
  init: true
  volumes: [data:/data]
  environment:
    DASK_SCHEDULER_ADDRESS: tcp://${DIMRED_SCHEDULER:-scheduler}:${DIMRED_PORT:-8786}
    DASK_DIMRED__SCRATCH: ${DIMRED_SCRATCH:-/data/scratch}
    DASK_DISTRIBUTED__DASHBOARD__LINK: http://127.0.0.1:${DIMRED_DASHBOARD_PORT:-8787}/status

services:
  scheduler:
    <<: *service
    command: >-
      dask scheduler --host ${DIMRED_SCHEDULER:-scheduler} --port ${DIMRED_PORT:-8786}
      --dashboard-address ${DIMRED_LISTEN:-0.0.0.0}:${DIMRED_DASHBOARD_PORT:-8787}
    ports: ["127.0.0.1:${DIMRED_DASHBOARD_PORT:-8787}:${DIMRED_DASHBOARD_PORT:-8787}"]

  worker:
    <<: *service
    command: >-
      dask worker --host ${DIMRED_LISTEN:-0.0.0.0} --nthreads 1
      --memory-limit ${DIMRED_WORKER_MEMORY:-2GB} --no-dashboard --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    deploy:
      replicas: ${DIMRED_WORKERS:-2}

  # Its log shows the address to open, with a new token at each start.
  jupyter:
    <<: *service
    build: {context: .., dockerfile: docker/Dockerfile, target: jupyter}
    command: >-
      jupyter lab --no-browser --ip ${DIMRED_LISTEN:-0.0.0.0} --port ${DIMRED_JUPYTER_PORT:-8888}
    ports: ["127.0.0.1:${DIMRED_JUPYTER_PORT:-8888}:${DIMRED_JUPYTER_PORT:-8888}"]
    depends_on: [scheduler]

volumes:
  data:
