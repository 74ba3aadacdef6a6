"""`hpctorch sbatch`: a batch script that runs `build` with these arguments."""

import os
import shlex
from collections.abc import Sequence

from hpctorch.errors import UsageError
from hpctorch.jobs.queueing import own_start
from hpctorch.secrets import hide_setting
from hpctorch.site.profile import Profile
from hpctorch.slurm import batch


def script(profile: Profile, arguments: Sequence[str]) -> str:
    """Paths among the arguments start from here, wherever the script is submitted."""
    body = [f"cd {shlex.quote(profile.cwd)} || exit", *own_start(arguments)]
    return batch.script(batch.options(profile.site(os.environ)), body, missing=profile.missing)


def portable_script(profile: Profile, arguments: Sequence[str], settings: Sequence[str] = ()) -> str:
    if secret := [hidden for each in settings if (hidden := hide_setting(each)) != each]:
        raise UsageError(
            f"a portable script is meant to be checked in, but --set {secret[0]} holds a secret;"
            " refer to an environment variable in single quotes, as in '$TOKEN'"
        )
    return batch.script(batch.options(profile.site({})), batch.portable_body(arguments), missing=profile.missing)
