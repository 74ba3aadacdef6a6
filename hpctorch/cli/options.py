"""Turn the options that several commands share into a profile or a request."""

import argparse
import os
import shlex
import sys

from hpctorch.errors import UsageError
from hpctorch.secrets import hide_setting, redact
from hpctorch.site.detect import detect_site
from hpctorch.site.expand import escape
from hpctorch.site.load import load_site_profile
from hpctorch.site.profile import Profile
from hpctorch.workspace import from_manifest, history
from hpctorch.workspace.request import Pinned, Request


def make_request(arguments: argparse.Namespace, until: str) -> Request:
    """Make the request for `build` or `check`, from a profile or from a manifest."""
    # `check` has fewer options than `build`.
    update = getattr(arguments, "update", False)
    keep_current = getattr(arguments, "keep_current", False)
    manifest_path = getattr(arguments, "from_manifest", None)

    same_as = Pinned()
    if manifest_path:
        if arguments.site or arguments.torch or arguments.prebuilt:
            raise UsageError("--from-manifest takes the place of --site, --torch and --prebuilt")
        manifest = from_manifest.read(manifest_path)
        profile = from_manifest.make_profile(manifest, manifest_path, _collect_settings(arguments))
        if not update:
            same_as = from_manifest.collect_pins(manifest)
    else:
        profile = load_profile(arguments)
    command = redact(shlex.join(["hpctorch", "build", *format_profile_options(arguments, with_secrets=False)]))
    return Request(profile, until, update, command, same_as=same_as, keep_current=keep_current)


def load_profile(arguments: argparse.Namespace, *, with_remembered_inputs: bool = True) -> Profile:
    """Load the profile with the options applied. Without --site, detect the site and store it in `arguments`."""
    if not arguments.site:
        arguments.site = detect_site(os.environ)
        print(f"this machine is the site {arguments.site}", file=sys.stderr)
    remembered = history.read().inputs if with_remembered_inputs else None
    profile = load_site_profile(arguments.site, _collect_settings(arguments), remembered=remembered)
    # The profile may already say where the wheels are, which `true` would overwrite.
    if arguments.prebuilt and not profile.tree.get("torch", {}).get("prebuilt"):
        return load_site_profile(
            arguments.site, [*_collect_settings(arguments), "torch.prebuilt=true"], remembered=remembered
        )
    return profile


def _collect_settings(arguments: argparse.Namespace) -> list[str]:
    """Translate --torch, --set, --nodes and --workspace into KEY=VALUE settings. A later setting wins."""
    settings = []
    if arguments.torch:
        settings.append(f"torch.version={arguments.torch}")
        settings += ["torch.ref=null", "torchvision.version=null", "torchvision.ref=null"]
    settings += arguments.set
    if arguments.nodes == 1:
        settings.append("slurm.nodes=null")  # one node needs no Slurm
    elif arguments.nodes:
        settings.append(f"slurm.nodes={arguments.nodes}")
    if arguments.workspace:
        workspace = os.path.abspath(os.path.expanduser(arguments.workspace))
        settings.append(f"paths.workspace={escape(workspace)}")
    return settings


def format_profile_options(arguments: argparse.Namespace, *, with_secrets: bool) -> list[str]:
    """Write the profile's options as command-line words again, for a script or a message."""
    words = []
    if arguments.site:
        words += ["--site", arguments.site]
    else:
        words += ["--from-manifest", str(arguments.from_manifest)]
    if arguments.torch:
        words += ["--torch", arguments.torch]
    if arguments.prebuilt:
        words.append("--prebuilt")
    if arguments.nodes:
        words += ["--nodes", str(arguments.nodes)]
    for setting in arguments.set:
        words += ["--set", setting if with_secrets else hide_setting(setting)]
    if arguments.workspace:
        words += ["--workspace", arguments.workspace]
    return words
