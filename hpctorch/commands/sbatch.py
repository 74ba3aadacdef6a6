"""`hpctorch sbatch`: write a batch script that runs `build` with the given arguments."""

import os
import shlex
from collections.abc import Sequence

from hpctorch.errors import UsageError
from hpctorch.jobs.queueing import make_build_lines
from hpctorch.secrets import hide_setting
from hpctorch.site.profile import Profile
from hpctorch.slurm import batch


def make_build_script(profile: Profile, arguments: Sequence[str]) -> str:
    """Write a script for this user. Relative paths start from the current folder, wherever it is submitted."""
    body = [f"cd {shlex.quote(profile.cwd)} || exit", *make_build_lines(arguments)]
    options = batch.make_build_options(profile.site(os.environ))
    return batch.render_build_script(options, body, missing=profile.missing)


def make_portable_script(profile: Profile, arguments: Sequence[str], settings: Sequence[str] = ()) -> str:
    """Write a script that can be shared, without this user's paths. Refuse a setting that holds a secret."""
    for setting in settings:
        hidden = hide_setting(setting)
        if hidden != setting:
            raise UsageError(
                f"a portable script is meant to be checked in, but --set {hidden} holds a secret;"
                " refer to an environment variable in single quotes, as in '$TOKEN'"
            )
    options = batch.make_build_options(profile.site({}))
    return batch.render_build_script(options, batch.make_portable_body(arguments), missing=profile.missing)
