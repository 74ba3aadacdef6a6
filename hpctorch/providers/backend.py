"""hpctorch's MPI backend: an extension whose sources come with hpctorch, and which carries its own mpi4py."""

from pathlib import Path

from hpctorch import data
from hpctorch.envs.private_mpi4py import PrivateMpi4py
from hpctorch.errors import UsageError
from hpctorch.plan import versions
from hpctorch.plan.facts import SETUPTOOLS, Checkout
from hpctorch.plan.identity import fingerprint
from hpctorch.providers.extension import ExtensionProvider, FetchExtra
from hpctorch.steps.base import Context, DownloadStep
from hpctorch.steps.compile import Compile
from hpctorch.system import files


class FetchBackend(FetchExtra):
    """Copies the backend's sources, and downloads mpi4py."""

    def __init__(self, context: Context, package: str) -> None:
        super().__init__(context, package)
        self.is_hipified = False
        if self.settings is self.site.packages[0]:
            # No other package has sources for `--until fetch` to stop after.
            self.stage = "fetch"
        self.needs_mpi4py = all(extra.name != "mpi4py" for extra in self.site.extras)

    @property
    def mpi4py(self) -> PrivateMpi4py:
        return PrivateMpi4py(self.layout.extra(self.package), self.draft.environment.prefix)

    def fingerprint(self) -> str:
        found = self.context.host.toolchain
        return fingerprint(super().fingerprint(), data.backend().mpi4py, self.needs_mpi4py, found.cc, found.mpi)

    def _describe(self, identity: str, commit: str) -> Checkout:
        torch = self.draft.torch_version
        if not versions.meets_specifier(torch, data.backend().torch):
            raise UsageError(f"mpi.backend: hpctorch's backend needs torch{data.backend().torch}, and this is {torch}")
        files.remove(self.layout.extra(self.package))
        if self.needs_mpi4py:
            self._fetch_mpi4py()
        remark = self.mpi4py.describe()
        return Checkout(fingerprint(identity, remark), "", torch, SETUPTOOLS, False, (), remark=remark)

    def _fetch_mpi4py(self) -> None:
        source = self.context.make_pip(self.draft.environment.prefix)
        folder = self.site.torch.prebuilt
        if isinstance(folder, str) and any(Path(folder).glob("mpi4py-*")):
            source = source.restrict_to(folder)
        if self.mpi4py.fetch_binary(source, self.context.host.toolchain.cc):
            return
        self.say("mpi4py has no binary wheel that loads this MPI, so it will be compiled with the site's wrappers")
        source.download_source(data.backend().mpi4py, self.mpi4py.sources)
        self._download_wheels(versions.get_extra_recipe("mpi4py").requires, self.layout.extra(self.package) / "build")


class CompileBackend(Compile):
    """Puts mpi4py into the backend's tree, and then compiles the glue."""

    advice = "The MPI backend does not compile against this torch. A source build can use --set mpi.backend=upstream"

    def _list_other_nodes(self) -> list[str]:
        # There is only one file to compile.
        return []

    def _make_wheel(self, jobs: int, nodes: list[str]) -> None:
        mpi4py = PrivateMpi4py(self.layout.extra(self.package), self.plan.environment.prefix)
        mpi4py.put_into(self.planned.tree, self.make_compiling_executor(self.planned), self.context.tmp)
        super()._make_wheel(jobs, nodes)


class BackendProvider(ExtensionProvider):
    compile_type = CompileBackend

    def list_later_downloads(self) -> list[DownloadStep]:
        return [FetchBackend(self.context, self.package)]
