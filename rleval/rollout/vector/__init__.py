"""Playing on an env's own vector implementation."""
