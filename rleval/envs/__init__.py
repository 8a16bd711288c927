"""Making envs, seeing through their wrappers, and the wrappers that trained agents name."""
