# Judges whatever CartPole checkpoints your own trainer has dropped into checkpoints/ since the last run.
name: cartpole-watch
env: CartPole-v1

policies:
  - {source: "checkpoints/*.zip", select: new}
evaluate: {duration: 100, video: true}

gate: {margin: "2%", max_episodes: 1600}
schedule: {cron: "0 3 * * *", timezone: UTC}
execution: {workers: 2, episode_timeout: 60}
