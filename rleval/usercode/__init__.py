"""Finding, fingerprinting and sending the user's code."""
