# Is the cross-entropy method better than random search, over two tasks and five seeds? From this folder:
#   rleval run rleval.yaml
#   python train.py 6 && rleval run rleval.yaml    # plays only the sixth seed
name: two-searches

suite:
  cartpole: {id: CartPole-v1, max_episode_steps: 200, normalize: [20, 200]}
  mountaincar: {id: MountainCar-v0, normalize: [-200, -100]}

policies:
  - {source: "runs/{method}/{task}/seed_{run}/step_{step}.json", loader: "linear:load", output: logits}

evaluate: {duration: 20}

gate: {candidate: cem, baseline: random}
