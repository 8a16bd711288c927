"""The stages of a night. Each takes values and returns a typed result, and none knows Prefect or MLflow."""
