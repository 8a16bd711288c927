# `rleval check rleval.yaml` prints every setting with its default.
# A stage runs if its section is present. Paths and `module:name` are looked up beside this file.
name: cartpole                    # the MLflow experiment
seed: 0
gamma: 0.99
env: {id: CartPole-v1, max_episode_steps: 200}

collect:                          # play a behaviour policy and keep its episodes
  policy: {source: "controller:lean", output: probs}
  epsilon: 0.1                    # share of uniform actions
  duration: 2000
  unit: episodes                  # episodes | timesteps

train:
  algorithm: offline_dqn          # ppo | a2c | dqn | sac | td3 | offline_dqn
  timesteps: 2000                 # gradient steps
  checkpoints: 5
  hyperparameters: {conservative: 3.0}

evaluate:                         # play every checkpoint
  duration: 100
  mode: sample                    # greedy | sample

metrics:                          # reported beside the return and the length
  - {name: balanced, of: reward, reduce: sum, at_least: 200}

ope:                              # estimate every checkpoint from held-out episodes
  estimators: [wis, wpdis, fqe, wdr]   # also: is, pdis, dr
  holdout: 0.5                    # share of the collected episodes that training never sees

# policies:                       # your own, beside or in place of `train`
#   - {source: "checkpoints/*.zip", select: new}
# gate: {margin: "2%"}            # judge the best checkpoint against the champion
# schedule: {cron: "0 2 * * *"}   # when `rleval up` runs this file
