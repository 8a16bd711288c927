"""Finished results on disk, from which a run that was cut short goes on."""
