# Three nights that go first, better, regressed. From this folder:
#   for night in 1 2 3; do python trainer.py $night; rleval run rleval.yaml; done
name: three-nights
env: {id: CartPole-v1, max_episode_steps: 200}

policies:
  - {source: "checkpoints/ppo_*_steps.zip", select: new}

evaluate:
  mode: sample
  video: true
  variants:
    longer: {max_episode_steps: 400}

metrics:
  - {name: fell, of: reward, at_most: 199}

gate:
  margin: "5%"
  guards:
    - {metric: fell, direction: min, margin: 0.05}
