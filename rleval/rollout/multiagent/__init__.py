"""Playing the envs of several agents: who sits where, what each agent sees, and replays."""
