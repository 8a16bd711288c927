"""RLlib's checkpoints, read without Ray."""
