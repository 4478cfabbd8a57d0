"""The public classes. They are thin, and stand on top of all else."""
