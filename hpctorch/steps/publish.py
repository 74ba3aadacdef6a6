"""Record a verified build, give it modulefiles and make it current. If the profile says so, open it to other users."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

from hpctorch.envs import guard
from hpctorch.errors import Diagnosed
from hpctorch.plan.changes import Changes
from hpctorch.publish import access, activation, current, modulefiles
from hpctorch.publish.audience import check_audience_access, links_of
from hpctorch.publish.job_env import Build
from hpctorch.secrets import hide_url, redact
from hpctorch.steps.base import Context, Step
from hpctorch.system import files
from hpctorch.workspace import describe, integrity, reuse, standing
from hpctorch.workspace.manifest import MANIFEST, UNFINISHED, Manifest
from hpctorch.workspace.wheel_folder import STORABLE


class Publish(Step):
    stage = "verify"
    title = "publish"

    def run(self) -> None:
        self._write_manifest()
        self._store_wheels()
        self._publish(replace(self.context.build, srun_plugin=self.context.verified[0].srun_plugin))
        self._make_current(self.context.plan.id)

    def _write_manifest(self) -> None:
        """From here on the build counts as verified."""
        host, plan, state = self.context.host, self.context.plan, self.context.workspace.state
        expected, found = self.context.verified
        earlier = Manifest.read(plan.folder).verify if (plan.folder / MANIFEST).exists() else ()
        manifest = describe.describe(host, plan, state.environment.packages, expected, earlier).after_passing(found)
        request = state.steps["environment"].fingerprint
        manifest = replace(manifest, copy_of=self.context.request.copy_of, environment_request=request)
        files.write_text(self.layout.command(plan.id), self.context.request.command, files.PRIVATE)
        seal = plan.folder / integrity.SEAL
        integrity.add_files(plan.prefix, seal, guard.PACKAGE, guard.guard(plan.prefix, plan.prefix, manifest.protected))
        damage = integrity.find_damage(plan.prefix, seal, manifest.protected)
        if damage:
            raise Diagnosed(f"the build changed after it was installed: {damage}; run the same command again")
        (plan.folder / UNFINISHED).unlink(missing_ok=True)
        (describe.for_others(host, manifest) if plan.id in state.audiences else manifest).write(plan.folder)

    def _store_wheels(self) -> None:
        host, plan = self.context.host, self.context.plan
        for store in reuse.stores_of(self.site, host.caller)[-1:]:
            self.context.workspace.state.store = str(store.root)
            for package in (each for each in plan.packages.values() if (each.wheel_folder / STORABLE).exists()):
                try:
                    reuse.store_wheel(store, host, plan, package)
                except OSError as error:  # a full disk there must not fail a verified build
                    self.say(f"{package.name}'s wheel could not be stored in {store.root}: {error}")

    def _publish(self, build: Build) -> None:
        from_setup = build.host.setup.changes.recorded(self.site.publish_env)
        modulefiles.write(build, from_setup)
        name = self.site.module_name
        if rivals := modulefiles.rivals(name, build.host.shell.env.get("MODULEPATH", "")):
            self.say(f"warning: `module load {name}` may load {rivals[0]} and not this build; set another module_name")
        if build.prefix.is_relative_to(build.folder) and not os.path.lexists(build.prefix / "bin/ninja"):
            shutil.copy(self.layout.tools_environment / "bin/ninja", build.prefix / "bin")  # extensions need it
        if audience := self.site.publish or self.context.workspace.state.audiences.get(build.folder.name):
            self._open(build, access.Audience.named(audience), from_setup)

    def _open(self, build: Build, audience: access.Audience, from_setup: Changes) -> None:
        folder, manifest = build.folder, Manifest.read(build.folder)
        if manifest.awaits_gpu:
            raise Diagnosed(standing.why_not_published(folder))
        check_audience_access(build, audience, links_of(build))
        describe.for_others(build.host, manifest).write(folder)
        activation.write(build, from_setup)
        for path in folder.glob("env/conda-meta/*"):  # a private channel's URL may hold a token
            if path.is_file() and (cleaned := redact(text := os.fsdecode(path.read_bytes()))) != text:
                files.write_text(path, cleaned)
        for path in folder.glob("env/lib/python*/site-packages/*.dist-info/direct_url.json"):
            origin = json.loads(path.read_bytes())
            # The path of a repository names it, and git takes no token there.
        url = redact(origin["url"]) if "vcs_info" in origin else hide_url(origin["url"])
        files.write_text(path, json.dumps({**origin, "url": url}))
        access.open_workspace(self.context.workspace, folder, audience)
        # Changing the permissions has changed every file's ctime. This notes the new times, which only the owner can.
        integrity.find_damage(build.prefix, folder / integrity.SEAL)
        recorded = ", ".join(sorted(from_setup.values))
        self.say(
            f"published to {audience.name}" + (f", with these variables from setup: {recorded}" if recorded else "")
        )

    def _make_current(self, build_id: str) -> None:
        if self.context.request.keep_current:
            current.refresh_index(self.context.workspace)
        elif caveat := current.make_current(self.context.workspace, build_id):
            self.say(caveat)


class PublishEarlier(Publish):
    """A build that an earlier run verified."""

    def __init__(self, context: Context, build_id: str) -> None:
        super().__init__(context)
        self.build_id = build_id

    def run(self) -> None:
        workspace, folder = self.context.workspace, self.layout.builds / self.build_id
        if not current.is_published(workspace, self.build_id, self.site):
            manifest = Manifest.read(folder)
            prefix, plugin = Path(manifest.prefix), manifest.expectations.srun_plugin
            self._publish(replace(self.context.build, folder=folder, prefix=prefix, srun_plugin=plugin))
        self._make_current(self.build_id)
