"""The files that `rleval init` writes, and that `make demo` runs."""
