# UNTESTED: this image has never been built. The tests run the same programs as plain processes.
# One image for the worker and for both servers. Build it from the root of the repository.
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY flows /src/flows
COPY tasks /src/tasks
COPY rleval /src/rleval
# Add what your envs and policies need. The last two are for MLflow's logins and for PostgreSQL.
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[s3]" flask-wtf psycopg2-binary \
    && useradd --create-home rleval && install -d -o rleval /state

USER rleval
WORKDIR /state
ENV RLEVAL_HOME=/state/rleval PREFECT_HOME=/state/prefect \
    DO_NOT_TRACK=true MLFLOW_DISABLE_TELEMETRY=true PREFECT_SERVER_ANALYTICS_ENABLED=false
CMD ["prefect", "worker", "start", "--pool", "rleval", "--type", "process"]
