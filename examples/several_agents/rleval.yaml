# Tic-tac-toe: the policy takes both seats against a random player. From this folder:
#   rleval check rleval.yaml
#   rleval run rleval.yaml
name: tic-tac-toe
env: "pettingzoo.classic.tictactoe_v3:env"

agents:
  play: [player_1, player_2]
  opponents:
    - {source: "players:anywhere", output: logits, name: random}

policies:
  - {source: "players:wary", output: logits}

metrics:
  - {name: won, of: reward, at_least: 1}
  - {name: lost, of: reward, at_most: -1}

evaluate: {duration: 100, mode: sample, video: true}
