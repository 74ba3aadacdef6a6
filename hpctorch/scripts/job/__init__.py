"""What runs inside a user's job. hpctorch copies this package into each build, so it needs only that build's Python.

In the batch script:
    supervisor   is `hpctorch-job`, with the arguments in `options`. It starts the launcher, and writes to the `log`
    slurm        asks Slurm about the job, and continues the job after its time limit
    copying      packs the Python packages into an `archive`, and hands that out to the nodes
    agents       starts `node` on every node, and talks to it
    stacks       groups the ranks' stacks, and tells a hang from a job that needs more time

On each node:
    node         answers the supervisor, and passes signals on to the ranks
    folder       keeps the job's folder with the copy, at one of the `places`
    processes    finds the ranks
    sampling     reads their stacks
    crashes      finds those that have crashed

In each Python of the job:
    startup      runs before the user's program
    launchers    keeps torchrun and its relatives from starting the wrong ranks
"""
