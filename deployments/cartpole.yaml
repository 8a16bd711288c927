# Trains PPO each night, and promotes its best checkpoint if that beats the champion.
name: cartpole-ppo
env: CartPole-v1

train: {algorithm: ppo, timesteps: 20480, checkpoints: 5}
evaluate: {duration: 100, mode: sample}
metrics:
  - {name: balanced, of: reward, at_least: 500}

gate: {margin: "2%"}
schedule: {cron: "0 2 * * *", timezone: UTC}
