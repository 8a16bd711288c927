"""What rleval assumes of a log, tested on the log. `listing` has the list."""
