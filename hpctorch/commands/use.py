"""`hpctorch use`: make an earlier build the current one."""

from hpctorch.errors import BuildError
from hpctorch.publish.current import make_current
from hpctorch.workspace import standing
from hpctorch.workspace.state import Workspace, expand_build_id


def use_build(workspace: Workspace, build_id: str) -> str:
    """Make a build current unless it is damaged, and return the message for the user. The id may be a prefix."""
    build_id = expand_build_id(build_id, workspace.verified())
    concerns = standing.check_build(workspace.layout.builds / build_id)
    damage = [finding for finding in concerns if finding.name == standing.DAMAGED]
    if damage:
        raise BuildError("\n".join([f"build {build_id} cannot become the current one", *map(str, damage)]))
    note = make_current(workspace, build_id)
    lines = [f"build {build_id} is current", note, *map(str, concerns)]
    return "\n".join(line for line in lines if line)
