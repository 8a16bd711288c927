# Custom metrics of all three kinds, and an evaluation function that sees its config.
name: custom-evaluation
env: {id: Pendulum-v1, kwargs: {g: 9.0}}

policies:
  - {source: "checks:swing_up", output: actions}

metrics:
  - {name: best_step, of: reward, reduce: max}
  - {name: effort, function: "checks:effort"}

evaluate:
  duration: 50
  env: {kwargs: {g: 10.0}}
  hooks: ["checks:TimeToTop"]
  function: checks:under_stronger_gravity
