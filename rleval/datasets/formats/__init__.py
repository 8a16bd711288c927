"""A reader for each format that other tools write. `registry` lists them."""
