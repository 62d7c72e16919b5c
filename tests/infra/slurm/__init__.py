"""The `slurm` provider, on a real Slurm with no accounting database."""
