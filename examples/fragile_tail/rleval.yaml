# A candidate with a better mean is stopped for its tail under noise, and the report says why. From this folder:
#   rleval run rleval.yaml                                             # first
#   rleval run rleval.yaml --set policies.0.source=drivers:thrifty     # regressed
name: fragile-tail
env: {id: MountainCarContinuous-v0, max_episode_steps: 160}

policies:
  - {source: "drivers:strong", output: actions}

metrics:
  - {name: stranded, of: reward, at_most: 0}

evaluate:
  duration: 30
  variants:
    noisy: {perturb: {observation_noise: 0.3}}

gate:
  guards:
    - {metric: return, statistic: {cvar: 0.05}, variant: noisy, margin: "10%"}
  requirements:
    - {metric: stranded, at_most: 0.05}
