"""From a dataset to the flat arrays that estimators work on."""
