"""What every layer needs of the process and the machine: the home, files, warnings, progress, threads."""
