# Checkpoints from a function of your own. For PPO, put `algorithm: ppo` in its place.
name: custom-trainer
env: CartPole-v1

train:
  function: search:train
  timesteps: 6000
  checkpoints: 3

evaluate:
  duration: 50
