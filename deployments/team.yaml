# Judges each checkpoint that a trainer uploads, and tells the team. prefect.yaml deploys it to a work pool.
name: cartpole-team
env: CartPole-v1

policies:
  - {source: "s3://your-bucket/cartpole/*.zip", select: new}
evaluate: {duration: 100}
gate: {margin: "2%", max_episodes: 1600}
execution: {workers: 2, episode_timeout: 60}

trigger: {when: new_checkpoint, every: 5m}
notify:
  - {url: "${SLACK_URL}", when: [better, regressed, blocked, failed]}
