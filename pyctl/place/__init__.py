"""Where a job runs: starting it beside its GPU, and drawing the host."""
