# For teams with a work pool. rleval must be installed where the worker runs.
#
#   export RLEVAL_CONFIG=/srv/rleval/watch.yaml    # the path as the worker sees it
#   prefect work-pool create rleval --type process
#   prefect deploy --all
#
# Give the worker MLFLOW_TRACKING_URI. Here the schedule is the one below, not the config's.
name: rleval
pull: []

deployments:
  - name: cartpole-watch-nightly
    entrypoint: rleval.flows.deployed
    parameters: &parameters
      config: "{{ $RLEVAL_CONFIG }}"
    schedules:
      - {cron: "0 3 * * *", timezone: UTC}
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}  # CANCEL_NEW would cancel a Retry too.
    work_pool: {name: rleval}

  - name: cartpole-watch-manual
    entrypoint: rleval.flows.deployed
    parameters: *parameters
    work_pool: {name: rleval}
