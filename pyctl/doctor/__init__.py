"""Checks of the host and of a running job. `run` imports some, so nothing is imported here."""
