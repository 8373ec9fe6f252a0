"""The benchmark: jobs beside neighbours, under one scheduler after another."""
