"""The steps of a build, the loop that runs them, and their life as a Slurm job."""
