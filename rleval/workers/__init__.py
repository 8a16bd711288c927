"""Where pieces of work run: processes or Ray, with time limits and retries."""
