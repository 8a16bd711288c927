# Deploys one config to a Prefect work pool. docs/guides/team-servers.md has the steps.
#
#   export RLEVAL_CONFIG=/srv/rleval/team.yaml    # the path as the workers see it
#   prefect work-pool create rleval --type process
#   prefect deploy --all
#
# On a pool the schedules below count, in place of the config's `schedule` and `trigger.every`.
name: rleval
pull: []

deployments:
  - name: cartpole-team-nightly
    entrypoint: rleval.flows.deployed
    parameters: &parameters
      config: "{{ $RLEVAL_CONFIG }}"
    schedules:
      - {cron: "0 3 * * *", timezone: UTC}
    triggers:
      - {type: event, expect: [rleval.checkpoint.new], match: {rleval.config: "{{ $RLEVAL_CONFIG }}"}}
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}  # CANCEL_NEW would cancel a Retry too.
    work_pool: &pool
      name: rleval
      job_variables:
        env: {PREFECT_CLIENT_MAX_RETRIES: "7"}  # Wait four minutes for a server that restarts, not one.

  # Looks for new checkpoints. Leave it out for a config that has no `trigger`.
  - name: cartpole-team-trigger
    entrypoint: rleval.flows.watch
    parameters: *parameters
    schedules:
      - {interval: 300}
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    work_pool: *pool

  - name: cartpole-team-manual
    entrypoint: rleval.flows.deployed
    parameters: *parameters
    work_pool: *pool
