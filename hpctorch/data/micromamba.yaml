# The micromamba that hpctorch installs when it finds no conda. hpctorch/envs/micromamba.py reads this table.

# Where a channel that is given by its name alone lives, unless .condarc names a mirror.
channel_alias: https://conda.anaconda.org

# conda-forge's packages, by conda's name for the platform. Each program needs only glibc.
# A platform without a pin, such as linux-ppc64le, gets the newest micromamba that the channel lists.
pins:
  linux-64:
    file: micromamba-2.9.0-0.tar.bz2
    sha256: 8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd
  linux-aarch64:
    file: micromamba-2.9.0-0.tar.bz2
    sha256: e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f
