"""A run's results for people: tables for the terminal, Markdown and HTML, and plots."""
