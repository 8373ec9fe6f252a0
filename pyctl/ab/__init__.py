"""Measure whether a scheduler helps a live job, by alternating it with another."""
