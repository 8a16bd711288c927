# The share of episodes that reached the sparse reward of 10, pooled over 8 workers.
name: sparse-reward
env: {id: "corridor:Corridor", max_episode_steps: 20}

policies:
  - {source: "corridor:hesitant", output: probs}
  - {source: "corridor:eager", output: probs}

metrics:
  - {name: reached_goal, of: reward, reduce: max, at_least: 10}
  - {name: slips, of: info.slipped, reduce: sum}

evaluate:
  duration: 1000
  mode: sample
  variants:
    icy: {kwargs: {slip: 0.4}}

execution: {workers: 8}
