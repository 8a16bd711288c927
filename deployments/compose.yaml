# UNTESTED: this file has never been run. The tests run the same programs as plain processes.
#
# Put the variables that it asks for into .env beside it, and your bucket into team.yaml. Then:
#   docker compose up --detach --build
#   docker compose exec --workdir /srv/rleval worker prefect --no-prompt deploy --all
#   docker compose exec worker rleval doctor /srv/rleval/team.yaml --send
#
# The ports are open to this machine only. For others, put a TLS proxy in front.
x-rleval: &rleval
  build: {context: .., dockerfile: deployments/Dockerfile}
  restart: unless-stopped

x-bucket: &bucket
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment: {POSTGRES_USER: mlflow, POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?}"}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, mlflow], interval: 5s}

  mlflow:
    <<: *rleval
    command: mlflow server --app-name basic-auth --host 0.0.0.0 --port 5000
    environment:
      <<: *bucket
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow:${POSTGRES_PASSWORD:?}@postgres/mlflow
      MLFLOW_ARTIFACTS_DESTINATION: ${MLFLOW_ARTIFACTS:?such as s3://your-bucket/mlflow}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["mlflow:/state"]
    depends_on: {postgres: {condition: service_healthy}}

  prefect:
    <<: *rleval
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_LOGIN:?as user:password}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /state/ui
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/state"]

  worker:
    <<: *rleval
    environment:
      <<: *bucket
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_LOGIN:?}
      PREFECT_UI_URL: http://127.0.0.1:4200/v2
      # The links in notices have this address, so use one that your team's browsers know too.
      MLFLOW_TRACKING_URI: http://mlflow:5000
      # To begin with. Give the worker a login of its own before its first night.
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?}
      RLEVAL_CONFIG: /srv/rleval/team.yaml
      SLACK_URL: ${SLACK_URL:?}
    volumes: ["worker:/state", ".:/srv/rleval:ro"]
    depends_on: [mlflow, prefect]

volumes: {postgres: {}, mlflow: {}, prefect: {}, worker: {}}
