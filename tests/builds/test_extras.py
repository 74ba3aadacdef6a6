"""Extras that need each other, or a download, while they compile. One workspace of the miniature serves the file."""

import json
import shutil

import pytest
import yaml
from support import User, link_commands, make_wheel, sets, write

# It writes the values of the modules that it imports into its own module, and fails while the file `stop` exists.
SETUP = """\
import importlib, os
from setuptools import setup
assert not os.path.exists({stop!r}), "told to stop"
seen = {{name: importlib.import_module(name).VALUE for name in {imports!r}}}
os.makedirs("build/made", exist_ok=True)
with open("build/made/{name}.py", "w") as file:
    file.write({header!r} + f"VALUE = {value!r}\\nSEEN = {{seen!r}}\\n")
setup(name="{name}", version="1", package_dir={{"": "build/made"}}, py_modules=["{name}"], install_requires={to_run!r})
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("extras")).with_a_plain_build()
    links = user.folder / "links"
    for name in ("lab_tool", "lab_helper", "lab_base"):
        make_wheel(links / f"{name}-1-py3-none-any.whl", {f"{name}.py": "VALUE = 'from the index'\n"})
    for version in ("1", "2"):
        make_wheel(links / f"lab_cython-{version}-py3-none-any.whl", {"lab_cython.py": f"VALUE = {version}\n"})
    user.env.update(PIP_FIND_LINKS=str(links), PIP_NO_INDEX="1")
    user.env["PATH"] = f"{link_commands(user.folder / 'commands')}:{user.env['PATH']}"
    user.stop = user.folder / "stop"
    return user


def write_extra(user, name, *, value="compiled", imports=(), to_build=(), to_run=()):
    folder = user.folder / name
    header = "".join(f"import {module}\n" for module in to_run)
    values = {"name": name, "value": value, "imports": imports, "to_run": list(to_run), "header": header}
    write(folder / "setup.py", SETUP.format(stop=str(user.stop), **values))
    write(folder / "pyproject.toml", f"[build-system]\nrequires = {json.dumps(['setuptools', *to_build])}\n")
    return str(folder)


def build(user, *extras, **options):
    profile = yaml.safe_load(user.site.read_text())
    write(user.site, yaml.safe_dump({**profile, "extras": list(extras)}))
    return user.build(**options).text


def read_seen(user, name):
    return json.loads(user.python(f"import json, {name}; print(json.dumps({name}.SEEN))"))


def test_an_extra_sees_the_earlier_ones_and_follows_those_that_it_names(user):
    first = write_extra(user, "lab_first", value="old", to_run=["lab_helper"])
    silent = write_extra(user, "lab_silent", imports=["lab_first"])
    naming = write_extra(user, "lab_naming", imports=["lab_first"], to_build=["lab-first"])
    build(user, first, silent, naming)
    assert read_seen(user, "lab_silent") == read_seen(user, "lab_naming") == {"lab_first": "old"}

    write_extra(user, "lab_first", value="newer", to_run=["lab_helper"])
    said = build(user, first, silent, naming)
    assert read_seen(user, "lab_naming") == {"lab_first": "newer"}
    assert "compile lab-silent" not in said


def test_a_requirement_follows_when_it_becomes_an_extra_and_when_it_stops_being_one(user):
    base = write_extra(user, "lab_base")
    top = write_extra(user, "lab_top", imports=["lab_base"], to_build=["lab_base"], to_run=["lab_base"])
    for extras, origin in (([top], "from the index"), ([base, top], "compiled"), ([top], "from the index")):
        build(user, *extras)
        assert read_seen(user, "lab_top") == {"lab_base": origin}
        assert user.python("import lab_base; print(lab_base.VALUE)") == origin

    assert "put lab-base before it" in build(user, top, base, code=1)


def test_a_retry_unpacks_again_whatever_the_compile_has_lost(user):
    extra = write_extra(user, "lab_retried", imports=["lab_tool"], to_build=["lab_tool"])
    write(user.stop, "")
    assert "told to stop" in build(user, extra, code=1)

    # The environment has this requirement, so the downloads are made again and are the same.
    changed = {"package": extra, "requires": ["numpy"]}
    assert "configure lab-retried: done" in build(user, changed, code=1)
    assert "configure lab-retried" not in build(user, changed, code=1)

    shutil.rmtree(user.workspace / "staged")
    user.stop.unlink()
    assert "configure lab-retried: done" in build(user, changed)
    assert read_seen(user, "lab_retried") == {"lab_tool": "from the index"}


def test_the_compile_sees_what_the_profile_requires(user):
    extra = write_extra(user, "lab_undeclared", imports=["lab_tool"])
    assert "No module named 'lab_tool'" in build(user, extra, code=1)
    build(user, {"package": extra, "requires": ["lab_tool"]})
    assert read_seen(user, "lab_undeclared") == {"lab_tool": "from the index"}


def test_a_version_under_requires_holds_for_the_compile(user):
    extra = write_extra(user, "lab_pinning", imports=["lab_cython"], to_build=["lab_cython"])
    build(user, {"package": extra, "requires": ["lab_cython<2"]})
    assert read_seen(user, "lab_pinning") == {"lab_cython": 1}


def test_what_an_extra_requires_is_recorded_and_repeated_in_its_version(user, tmp_path):
    def release(version):
        for name in ("lab_compiler", "lab_runtime"):
            make_wheel(user.folder / f"links/{name}-{version}-py3-none-any.whl", {f"{name}.py": f"VALUE = {version}"})

    release(1)
    needs = {"imports": ["lab_compiler"], "to_build": ["lab_compiler"], "to_run": ["lab_runtime"]}
    build(user, write_extra(user, "lab_user", **needs))
    user.hpctorch("venv", tmp_path / "venv")
    assert "afterwards" not in user.hpctorch("record", tmp_path / "venv", "--out", tmp_path / "record").text

    release(2)
    repeat = ["build", "--from-manifest", user.current, "--workspace", tmp_path / "ws"]
    user.hpctorch(*repeat, env={"PIP_NO_INDEX": "0"})
    show = "import lab_user, lab_runtime; print(lab_user.SEEN['lab_compiler'], lab_runtime.VALUE)"
    assert user.python(show, tmp_path / "ws/current") == "1 1"


def test_uv_does_not_take_the_indexs_wheel_for_an_extra(user, tmp_path):
    build(user, write_extra(user, "lab_base"))
    user.hpctorch("venv", tmp_path / "venv")
    install = f"uv --no-cache pip install --no-index --find-links {user.folder}/links"

    def in_venv(command, **options):
        return user.run("bash", "-ec", f". {tmp_path}/venv/bin/activate; {command}", **options)

    (tmp_path / "none.txt").touch()
    in_venv(f"uv pip sync --allow-empty-requirements {tmp_path}/none.txt; {install} lab_base")
    assert "lab-base" in in_venv(f"{install} --reinstall lab_base", code=1).stderr
    assert in_venv("python -c 'import lab_base; print(lab_base.VALUE)'").stdout == "compiled\n"


def test_a_uv_project_without_torch_gets_the_builds_extra(user, tmp_path):
    build(user, write_extra(user, "lab_base"))
    project = f"""
        project = {{name = "mine", version = "1", requires-python = ">=3.11", dependencies = ["lab-base"]}}
        tool.uv = {{no-index = true, find-links = ["{user.folder}/links"]}}
    """
    write(tmp_path / "pyproject.toml", project)
    script = f". {user.current}/activate.sh; cd {tmp_path}; uv run python -c 'import lab_base; print(lab_base.VALUE)'"
    assert user.run("bash", "-ec", script).stdout == "compiled\n"


def test_a_limit_in_conda_pip_on_an_extra_is_explained(user, tmp_path):
    settings = sets([f"extras=[{write_extra(user, 'lab_base')}]", "conda.pip=[lab_base==1]"])
    command = ["build", "--site", user.site, "--workspace", tmp_path / "ws", *settings]
    said = user.hpctorch(*command, env={"PIP_NO_INDEX": "0"}, code=1).text
    assert "limits the version of lab-base, which is among the extras" in said
