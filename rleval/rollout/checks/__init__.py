"""What rleval assumes of a policy and an env, tested as they play."""
