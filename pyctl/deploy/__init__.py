"""Keep a policy in force on a cluster node: under systemd, or for the Slurm jobs that ask."""
