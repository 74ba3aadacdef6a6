"""Records a verified build, gives it modulefiles and makes it current. The profile may open it to other users."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hpctorch.envs import guard
from hpctorch.errors import Diagnosed
from hpctorch.finding import Finding
from hpctorch.plan.changes import Changes
from hpctorch.plan.planner import Plan
from hpctorch.publish import access, activation, current, modulefiles
from hpctorch.publish.audience import check_audience_access, find_link_targets
from hpctorch.publish.job_env import Build
from hpctorch.secrets import hide_url, redact
from hpctorch.steps.base import BuildStep, Context
from hpctorch.steps.verify import Verification, Verify
from hpctorch.system import files
from hpctorch.workspace import describe, integrity, reuse, standing
from hpctorch.workspace.manifest import MANIFEST, UNFINISHED, Manifest
from hpctorch.workspace.wheel_folder import STORABLE


class PublishStep(BuildStep):
    """What publishing a new build and publishing an earlier one have in common."""

    stage = "publish"

    def _publish(self, build: Build) -> None:
        """Write the modulefiles, and open the build to its audience if it has one."""
        from_setup = build.host.setup.changes.recorded(self.site.publish_env)
        modulefiles.write(build, from_setup)
        activation.write_job_tools(build)
        name = self.site.module_name
        rivals = modulefiles.find_conflicting_modules(name, build.host.shell.env.get("MODULEPATH", ""))
        if rivals:
            self.say(f"warning: `module load {name}` may load {rivals[0]} and not this build; set another module_name")
        # Users' C++ extensions need Ninja.
        if build.prefix.is_relative_to(build.folder) and not os.path.lexists(build.prefix / "bin/ninja"):
            shutil.copy(self.layout.tools_environment / "bin/ninja", build.prefix / "bin")
        audience = self.site.publish or self.context.workspace.state.audiences.get(build.folder.name)
        if audience:
            self._open(build, access.Audience.named(audience), from_setup)

    def _open(self, build: Build, audience: access.Audience, from_setup: Changes) -> None:
        folder = build.folder
        manifest = Manifest.read(folder)
        if manifest.awaits_gpu:
            raise Diagnosed(standing.explain_not_published(folder))
        check_audience_access(build, audience, find_link_targets(build, manifest.wheels))
        describe.redact_for_publishing(build.host, manifest).write(folder)
        activation.write(build, from_setup)
        _remove_tokens(folder / "env")
        access.open_workspace(self.context.workspace, folder, audience)
        # Changing the permissions has changed every file's ctime. This notes the new times, which only the owner can.
        integrity.find_damage(build.prefix, folder / integrity.SEAL)
        message = f"published to {audience.name}"
        if from_setup.values:
            message += f", with these variables from setup: {', '.join(sorted(from_setup.values))}"
        self.say(message)

    def _make_current(self, build_id: str) -> None:
        if self.context.request.keep_current:
            current.refresh_index(self.context.workspace)
            return
        caveat = current.make_current(self.context.workspace, build_id)
        if caveat:
            self.say(caveat)


class Publish(PublishStep):
    """Publishes the build that `verify` has just passed."""

    def __init__(self, context: Context, plan: Plan, verify: Verify) -> None:
        super().__init__(context, plan)
        self._verify = verify

    def run(self) -> None:
        verification = self._verify.result
        self._write_manifest(verification)
        self._store_wheels()
        self._publish(replace(self.context.describe_build(self.plan), srun_plugin=verification.expected.srun_plugin))
        self._make_current(self.plan.id)

    def _write_manifest(self, verification: Verification) -> None:
        """Guard and seal the environment, and write the manifest. From then on the build counts as verified."""
        host = self.context.host
        plan = self.plan
        state = self.context.workspace.state
        earlier: Sequence[Finding] = ()
        if (plan.folder / MANIFEST).exists():
            earlier = Manifest.read(plan.folder).verify
        manifest = describe.make_manifest(host, plan, state.environment.packages, verification.expected, earlier)
        manifest = replace(
            manifest.after_passing(verification.findings),
            copy_of=self.context.request.copy_of,
            environment_request=state.steps["environment"].fingerprint,
        )
        files.write_text(self.layout.command(plan.id), self.context.request.command, files.PRIVATE)
        seal = plan.folder / integrity.SEAL
        integrity.add_files(plan.prefix, seal, guard.PACKAGE, guard.guard(plan.prefix, plan.prefix, manifest.protected))
        damage = integrity.find_damage(plan.prefix, seal, manifest.protected)
        if damage:
            raise Diagnosed(f"the build changed after it was installed: {damage}; run the same command again")
        (plan.folder / UNFINISHED).unlink(missing_ok=True)
        if plan.id in state.audiences:
            manifest = describe.redact_for_publishing(host, manifest)
        manifest.write(plan.folder)

    def _store_wheels(self) -> None:
        host = self.context.host
        stores = reuse.list_stores(self.site, host.caller)
        if not stores:
            return
        store = stores[-1]
        self.context.workspace.state.store = str(store.root)
        for package in self.plan.packages.values():
            if not (package.wheel_folder / STORABLE).exists():
                continue
            try:
                reuse.store_wheel(store, host, self.plan, package)
            except OSError as error:
                # A full disk there must not fail a verified build.
                self.say(f"{package.name}'s wheel could not be stored in {store.root}: {error}")


class PublishEarlier(PublishStep):
    """Publishes a build that an earlier run verified."""

    def __init__(self, context: Context, plan: Plan, build_id: str) -> None:
        super().__init__(context, plan)
        self._build_id = build_id

    def run(self) -> None:
        folder = self.layout.builds / self._build_id
        if not current.is_published(self.context.workspace, self._build_id, self.site):
            manifest = Manifest.read(folder)
            build = self.context.describe_build(self.plan)
            plugin = manifest.expectations.srun_plugin
            self._publish(replace(build, folder=folder, prefix=Path(manifest.prefix), srun_plugin=plugin))
        self._make_current(self._build_id)


def _remove_tokens(prefix: Path) -> None:
    """Take any token out of the URLs that conda and pip have noted in an environment."""
    for path in prefix.glob("conda-meta/*"):
        if not path.is_file():
            continue
        text = os.fsdecode(path.read_bytes())
        if redact(text) != text:
            files.write_text(path, redact(text))
    for path in prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
        origin = json.loads(path.read_bytes())
        # The path of a repository names it, and git takes no token there.
        url = redact(origin["url"]) if "vcs_info" in origin else hide_url(origin["url"])
        files.write_text(path, json.dumps({**origin, "url": url}))
