"""What runs inside a user's job. hpctorch copies this package into each build, so it needs only that build's Python.

supervisor   is `hpctorch-job`. It runs in the batch script, and starts the launcher
slurm        asks Slurm about the job, and continues the job after its time limit
archive      packs the Python packages into one file
agents       starts `node` on every node, and talks to it
node         unpacks that file, passes signals on to the ranks, and reads their stacks
stacks       groups the stacks, and tells a hang from a job that needs more time
startup      runs in each Python of the job, before the user's program
launchers    keeps torchrun and its relatives from starting the wrong ranks
"""
