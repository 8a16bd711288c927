"""The files of d3rlpy, read without d3rlpy."""
