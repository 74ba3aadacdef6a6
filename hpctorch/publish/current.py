"""Decides which build `current` names, and which builds `module avail` lists."""

from pathlib import Path

from hpctorch.publish import job_tools, modulefiles
from hpctorch.publish.access import EVERYONE, Audience
from hpctorch.site.model import Site
from hpctorch.system import files
from hpctorch.workspace.state import Workspace


def is_published(workspace: Workspace, build_id: str, site: Site) -> bool:
    """Tell whether a build has its modulefiles and its job tools, and is open to the profile's audience."""
    if not job_tools.are_current(workspace.layout.builds / build_id, site.paths.local):
        return False
    if modulefiles.find_module_name(workspace.layout.builds / build_id) != site.module_name:
        return False
    return site.publish in ("", workspace.state.audiences.get(build_id))


def make_current(workspace: Workspace, build_id: str) -> str:
    """Point `current` at a build. Return a warning for the build's owner, or an empty string."""
    files.replace_symlink(workspace.layout.current, Path(workspace.layout.builds.name, build_id))
    refresh_index(workspace)
    if workspace.state.audiences and build_id not in workspace.state.audiences:
        return f"build {build_id} is not published: other users cannot use `current`, and their default module stays"
    return ""


def refresh_index(workspace: Workspace) -> None:
    """Update the builds that `module avail` lists. If other users read the list, it holds only what they can load."""
    verified = workspace.verified()
    published = [build_id for build_id in verified if build_id in workspace.state.audiences]
    modulefiles.write_module_index(workspace.layout, published or verified, workspace.current)
    if published and workspace.layout.modulefiles.exists():
        Audience.named(EVERYONE).admit(workspace.layout.modulefiles)
