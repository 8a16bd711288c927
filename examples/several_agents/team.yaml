# A speaker guides a listener to a landmark. It needs `pip install mpe2`. From this folder:
#   rleval run team.yaml
name: speaker-and-listener
env: "mpe2.simple_speaker_listener_v4:parallel_env"

policies:
  - name: pair
    output: logits
    agents: {speaker_0: "players:speaker", listener_0: "players:listener"}

evaluate:
  duration: 50
  video: true
  variants:
    late: {perturb: {observation_delay: 3}}
