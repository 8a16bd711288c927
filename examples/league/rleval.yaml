# Self-play that goes in a ring. Each night's policy beats the one before, and the third loses to the first.
# The nights go first, better, regressed. From this folder:
#   for move in rock paper scissors; do rleval run rleval.yaml --set policies.0.source=players:$move; done
name: league
env: {id: "pettingzoo.classic.rps_v2:env", kwargs: {max_cycles: 5}}

policies:
  - {source: "players:rock", output: probs}

agents:
  play: [player_0, player_1]
  opponents: ["models:/league@champion"]    # the champions before it join by themselves

evaluate: {duration: 20, mode: sample}

gate:
  opponent_margin: 0.5
  league_seeds: 50
