"""Against the real Lmod and the real Environment Modules."""

import pytest
from support import LMOD, run, tool, write

from hpctorch.cluster import shell
from hpctorch.errors import BuildError
from hpctorch.site.load import load_site_profile

MODULES = {
    "CUDA/11.5": "setenv CUDA_IS 11.5",
    "CUDA/11.10": "setenv CUDA_IS 11.10",
    "CUDA/12.1": "setenv CUDA_IS 12.1",
    "lib/1": "prepend-path CMAKE_PREFIX_PATH /lib1\nsetenv PYTHONPATH /lib1\nputs stderr {a greeting}",
    "needs12/1": "module load CUDA/12.1",
    "quits/1": "break",
}


@pytest.fixture(params=["lmod", "environment-modules"])
def enter(request, user):
    home = LMOD if request.param == "lmod" else tool("tmod", "environment-modules")
    for name, text in MODULES.items():
        write(user.folder / "modules" / name, f"#%Module\n{text}\n")
    user.env.update(MODULESHOME=str(home), MODULEPATH=str(user.folder / "modules"))

    def enter(modules, already="", setup=(), **variables):
        script = f". {home}/init/bash; {f'module load {already};' if already else ''} env -0"
        pairs = run("bash", "-c", script, env=user.env).stdout.split("\0")
        caller = {**dict(pair.split("=", 1) for pair in pairs if pair), **variables}
        site = load_site_profile(str(user.profile(modules=modules, setup=list(setup))), (), caller).site(caller)
        return shell.load_site_environment(site, caller)

    return enter


def test_modules_load_after_a_purge_and_the_callers_variables_stay_out(enter):
    caller = {"USE_X": "1", "CMAKE_PREFIX_PATH": "/mine", "CPATH": "/inc:", "KEPT": "a\nb"}
    entered = enter({"load": ["lib", "CUDA/11"]}, already="CUDA/12.1", **caller)
    assert entered.modules == ["lib/1", "CUDA/11.10"]
    assert [entered.env.get(name) for name in (*caller, "PYTHONPATH")] == [None, "/lib1", "/inc", "a\nb", None]


def test_a_sites_default_is_swapped_and_the_rest_keep_their_prefix_path(enter):
    entered = enter({"purge": False, "load": ["CUDA/11.5"]}, already="CUDA/12.1 lib/1")
    assert sorted(entered.env["LOADEDMODULES"].split(":")) == ["CUDA/11.5", "lib/1"]
    assert entered.env["CUDA_IS"] == "11.5"
    assert entered.env["CMAKE_PREFIX_PATH"] == "/lib1"


def test_a_reset_keeps_the_systems_defaults_and_nothing_else(enter, user):
    user.env["LMOD_SYSTEM_DEFAULT_MODULES"] = "lib/1"
    if user.env["MODULESHOME"] == LMOD:
        assert enter({"purge": "reset"}, already="CUDA/12.1").env["LOADEDMODULES"] == "lib/1"
    else:  # this release has no such command
        with pytest.raises(BuildError, match="`module reset` failed"):
            enter({"purge": "reset"}, already="CUDA/12.1")


def test_a_module_is_unloaded_whether_or_not_it_was_loaded(enter):
    entered = enter({"purge": False, "load": ["CUDA/11.5"], "unload": ["lib", "quits"]}, already="lib/1")
    assert entered.env["LOADEDMODULES"] == "CUDA/11.5"


def test_an_alias_counts_as_loaded(enter, user):
    write(user.folder / "modules/CUDA/.modulerc", "#%Module\nmodule-version CUDA/11.5 stable\n")
    assert enter({"load": ["CUDA/stable"]}).env["CUDA_IS"] == "11.5"


@pytest.mark.parametrize(
    ("modules", "named"),
    [
        (["lib/1", "missing/1"], "missing/1"),
        (["CUDA/11.1"], "CUDA/11.1"),
        (["quits/1"], "quits/1"),
        (["CUDA/11.5", "needs12/1"], "CUDA/11.5"),
        (["CUDA/11.5", "CUDA/12.1"], "CUDA/11.5"),
    ],
)
def test_a_module_that_is_not_in_effect_at_the_end_is_named(enter, modules, named):
    with pytest.raises(BuildError, match=f"^the module {named} "):
        enter({"load": modules})


@pytest.mark.parametrize("line", ["source /no/such/setup.sh", "exit 0", "if then"])
def test_a_setup_line_that_fails_is_named(enter, line):
    with pytest.raises(BuildError, match=rf"^line 2 of setup \(`{line.split()[0]} ...`\) failed"):
        enter({"load": ["lib"]}, setup=["true", line, "true"])
