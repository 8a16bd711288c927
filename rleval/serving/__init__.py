"""`rleval up`: a Prefect server, an MLflow server, and the runner of each config's deployments."""
