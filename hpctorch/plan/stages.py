"""The stages of a build, in order, as `--until` names them."""

STAGES = ("fetch", "environment", "check", "configure", "compile", "install", "verify", "publish")
LAST = STAGES[-1]
# These need no job, and the first two need the network.
ON_LOGIN_NODE = STAGES[:3]
