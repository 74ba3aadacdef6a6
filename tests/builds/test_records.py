"""`record` and `repeat`, with the real pip and uv on the miniature."""

import json
import shutil

import pytest
import tomli
from support import (
    LAB,
    User,
    commit,
    link_commands,
    list_installed,
    make_wheel,
    miniature,
    wheel_that_needs,
    write,
    write_mpi_extension,
)

SECRET = "hunter2-hunter2"
TOKEN = "Zx81KqLmN0pQr7Tu"


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    """Has recorded a venv with packages from PyPI, from a private folder of wheels, and from the project."""
    author = User(tmp_path_factory.mktemp("author"), HUB_TOKEN=SECRET)
    author.env["PIP_CACHE_DIR"] = str(author.cache / "pip")
    author.sources = miniature(author.folder / "sources")["torch"]
    patch = write(author.home / "fix.patch", "--- /dev/null\n+++ b/patched.txt\n@@ -0,0 +1 @@\n+yes\n")
    author.sections = {
        "modules": {"use": [str(shutil.copytree(LAB / "modules", author.folder / "modules") / "Core")]},
        "setup": [f"export NOTE={SECRET}"],
        "conda": {"python": "3.11"},
        "torchvision": False,
        "run_env": {"DATA": f"https://example.org/{TOKEN}/set", "CODE": "ssh://login.example.org/home/someone/code"},
    }
    author.sections["modules"]["load"] = ["GCC", "OpenMPI"]
    torch = {**author.sources, "patches": [str(patch)], "env": {"HUB_TOKEN": "$HUB_TOKEN"}}
    author.site = author.profile(**author.sections, torch=torch)
    author.build()

    author.project = author.folder / "paper"
    write(author.project / "setup.py", "import setuptools; setuptools.setup(name='paper', py_modules=['paper'])")
    write(author.project / "paper.py", "")
    write(author.project / ".gitignore", "*.egg-info\nbuild\n__pycache__\n")
    write_mpi_extension(author.project / "ops")
    commit(author.project)
    author.index = author.folder / "index"
    wheel_that_needs(author.index, "inhouse", "torch")
    author.env["PIP_FIND_LINKS"] = str(author.index)
    author.venv = author.project / ".venv"
    author.record = author.project / "hpctorch-record"
    author.hpctorch("venv", author.venv)
    packages = ["iniconfig==2.0.0", "crcmod==1.7", "inhouse", author.project / "ops", "--editable", author.project]
    author.run(author.venv / "bin/pip", "install", *packages)
    author.said = author.hpctorch("record", author.venv, "--out", author.record).stdout
    return author


def read_entries(record):
    return {entry["name"]: entry for entry in tomli.loads((record / "pylock.toml").read_text())["packages"]}


def test_a_record_has_no_secret_and_no_private_path(author):
    written = {path.name: path.read_text() for path in author.record.rglob("*") if path.is_file()}
    assert set(written) == {"pylock.toml", "manifest.json", "torch-1-fix.patch", ".gitattributes"}
    for text in written.values():
        for private in (SECRET, TOKEN, "someone", author.folder.name, str(author.cache)):
            assert private not in text
    entries = read_entries(author.record)
    assert entries["paper"]["directory"] == {"path": "..", "editable": True}
    assert entries["inhouse"]["wheels"][0]["path"] == "inhouse-1-py3-none-any.whl"
    keys = author.said.partition("must come from --site or --set: ")[2].partition(".\n")[0].split(", ")
    assert {"modules.use", "setup", "torch.source", "run_env.DATA", "run_env.CODE"} <= set(keys)
    assert "not committed" not in author.said


def test_a_colleague_repeats_the_build_and_the_venv_elsewhere(author, tmp_path):
    colleague = User(tmp_path / "colleague", HUB_TOKEN="another", PIP_FIND_LINKS=str(author.index))
    colleague.env["PIP_CACHE_DIR"] = str(author.cache / "pip")
    commit(author.project)
    colleague.run("git", "clone", "--config", "core.autocrlf=true", author.project, "paper")
    command = ["repeat", "paper/hpctorch-record", "paper/.venv"]
    assert "give these keys again with --set: modules.use" in colleague.hpctorch(*command, code=2).stderr

    site = colleague.profile(**author.sections, torch=author.sources)
    colleague.hpctorch(*command, "--site", site)
    venv = colleague.folder / "paper/.venv"
    assert list_installed(venv) == list_installed(author.venv)
    program = "import crcmod, inhouse, mpi_ops, paper, torch; print(paper.__file__, torch.__file__)"
    paper, torch = colleague.run(venv / "bin/python", "-I", "-c", program).stdout.split()
    assert paper == f"{colleague.folder}/paper/paper.py"
    assert torch.startswith(f"{colleague.workspace}/builds/")
    assert (colleague.workspace / "src/torch/patched.txt").exists()

    colleague.hpctorch("record", venv, "--out", "paper/hpctorch-record")
    assert read_entries(colleague.folder / "paper/hpctorch-record") == read_entries(author.record)


def test_after_a_purge_the_build_is_made_again_and_the_current_build_stays(author, tmp_path):
    recorded = author.current
    assert f"on build {recorded.name}" in author.hpctorch("repeat", author.record, tmp_path / "same").stdout

    author.build("run_env.NEWER=1")
    newer = author.current
    (recorded / "env/lib/python3.11/site-packages/torch/__init__.py").unlink()
    author.hpctorch("repeat", author.record, tmp_path / "again", "--site", author.site)
    assert author.current == newer
    program = "import os, torch; print(os.getenv('NEWER'))"
    assert author.run(tmp_path / "again/bin/python", "-c", program).stdout == "None\n"
    author.build()


def test_a_wheel_that_is_not_the_recorded_one_is_refused_and_a_retry_goes_on(author, tmp_path):
    make_wheel(tmp_path / "other/inhouse-1-py3-none-any.whl", {"inhouse.py": "stranger = True"})
    command = ["repeat", author.record, tmp_path / "venv"]
    assert "HASHES" in author.hpctorch(*command, env={"PIP_FIND_LINKS": str(tmp_path / "other")}, code=1).stderr
    assert "lacks packages" in author.hpctorch("record", tmp_path / "venv", code=2).stderr
    author.hpctorch(*command)
    assert list_installed(tmp_path / "venv") == list_installed(author.venv)


def test_a_record_says_what_it_cannot_repeat_and_repeat_says_it_again(author, tmp_path):
    project = tmp_path / "project"
    for folder, name in ((project, "changed"), (tmp_path / "outside", "outside")):
        write(folder / "setup.py", f"import setuptools; setuptools.setup(name={name!r}, py_modules=[])")
    write(project / ".gitignore", "*.egg-info\n")
    commit(project)
    write(project / "new.py", "")
    for name in ("inhouse", "vanished"):
        make_wheel(tmp_path / f"wheels/{name}-1-py3-none-any.whl", {f"{name}.py": ""})
    venv = project / ".venv"
    author.hpctorch("venv", venv)
    pip = [venv / "bin/pip", "install", "--no-build-isolation"]
    author.run(*pip, "-e", project, tmp_path / "outside", "iniconfig==2.0.0")
    author.run(*pip, "inhouse", "vanished", env={"PIP_FIND_LINKS": str(tmp_path / "wheels")})
    write(venv / "lib/python3.11/site-packages/iniconfig/exceptions.py", "edited = True\n")

    said = author.hpctorch("record", venv, "--out", project / "record").stdout
    repeated = author.hpctorch("repeat", project / "record", tmp_path / "venv").stdout
    for text in (said, repeated):
        assert "changed is from a folder with changes that were not committed: new.py." in text
        assert "outside 0.0.0 is left out, because it is from a private file or folder outside the project." in text
        assert "inhouse 1 is left out, because the package of that name on pip's indexes is another one." in text
        assert "vanished 1 is left out, because none of pip's indexes has it." in text
        assert "iniconfig is recorded without the changes to its files: iniconfig/exceptions.py." in text
    assert list_installed(tmp_path / "venv") == ["changed-0.0.0", "iniconfig-2.0.0"]


def test_pip_and_uv_read_the_lock_themselves(author, tmp_path):
    author.hpctorch("venv", tmp_path / "venv")
    author.run(tmp_path / "venv/bin/pip", "install", "iniconfig==2.0.0")
    author.hpctorch("record", tmp_path / "venv", "--out", tmp_path / "record")
    uv = link_commands(tmp_path / "commands") / "uv"
    for name, installer in (("pip", ["-m", "pip"]), ("uv", None)):
        python = tmp_path / name / "bin/python"
        author.hpctorch("venv", tmp_path / name)
        command = [python, *installer, "install"] if installer else [uv, "pip", "install", "--python", python]
        author.run(*command, "-r", tmp_path / "record/pylock.toml")
        assert list_installed(tmp_path / name) == ["iniconfig-2.0.0"]


def test_a_cached_wheel_needs_no_index_but_must_have_the_recorded_hash(author, tmp_path):
    author.hpctorch("venv", tmp_path / "venv")
    author.run(tmp_path / "venv/bin/pip", "install", "iniconfig==2.0.0")
    record = tmp_path / "record"
    author.hpctorch("record", tmp_path / "venv", "--out", record)
    cache = {"UV_CACHE_DIR": str(tmp_path / "cache")}
    without_index = {**cache, "PIP_NO_INDEX": "1"}
    author.hpctorch("repeat", record, tmp_path / "cold", env=without_index, code=1)
    author.hpctorch("repeat", record, tmp_path / "cold", env=cache)
    author.hpctorch("repeat", record, tmp_path / "warm", env=without_index)
    assert list_installed(tmp_path / "warm") == ["iniconfig-2.0.0"]

    sha256 = read_entries(record)["iniconfig"]["wheels"][0]["hashes"]["sha256"]
    write(record / "pylock.toml", (record / "pylock.toml").read_text().replace(sha256, "0" * 64))
    author.hpctorch("repeat", record, tmp_path / "wrong", env=cache, code=1)
    assert list_installed(tmp_path / "wrong") == []


def test_record_overwrites_only_a_record_and_repeat_names_a_damaged_one(author, tmp_path):
    own = write(tmp_path / "manifest.json", json.dumps({"name": "a web page"}))
    assert "is not part of a record" in author.hpctorch("record", author.venv, "--out", tmp_path, code=2).stderr
    assert "web page" in own.read_text()
    assert "has no pylock.toml" in author.hpctorch("repeat", tmp_path, tmp_path / "venv", code=2).stderr
    write(tmp_path / "pylock.toml", "<<<<<<< HEAD\n")
    assert "pylock.toml is damaged" in author.hpctorch("repeat", tmp_path, tmp_path / "venv", code=2).stderr


def test_local_sources_that_a_clone_lacks_are_named_by_record_and_by_repeat(author, tmp_path):
    project = tmp_path / "project"
    write(project / ".gitignore", "dist\nnested\n")
    for name in ("nested", "library"):
        write(project / name / "setup.py", f"import setuptools; setuptools.setup(name={name!r}, py_modules=[])")
        write(project / name / ".gitignore", "*.egg-info\n")
        commit(project / name)
    wheels = [project / f"dist/{name}-1-py3-none-any.whl" for name in ("ignored", "rebuilt")]
    for wheel in wheels:
        make_wheel(wheel, {f"{wheel.name.partition('-')[0]}.py": ""})
    commit(project)
    venv = project / ".venv"
    author.hpctorch("venv", venv)
    author.run(link_commands(tmp_path / "commands") / "uv", "pip", "install", f"--python={venv}/bin/python", *wheels)
    editables = ["-e", project / "nested", "-e", f"git+{(project / 'library').as_uri()}#egg=library"]
    author.run(venv / "bin/pip", "install", "--no-build-isolation", *editables)
    make_wheel(wheels[1], {"rebuilt.py": "newer = True"})

    said = author.hpctorch("record", venv, "--out", project / "record").stdout
    assert "ignored is from dist/ignored-1-py3-none-any.whl, which is not in the project's git" in said
    assert "nested is from nested, which is not in the project's git" in said
    assert "rebuilt 1 is left out, because rebuilt-1-py3-none-any.whl has changed since it was installed" in said
    assert read_entries(project / "record")["library"]["vcs"]["path"] == "../library"

    wheels[0].rename(tmp_path / "kept")
    command = ["repeat", project / "record", tmp_path / "again"]
    assert f"ignored: {wheels[0]}" in author.hpctorch(*command, code=2).stderr
    (tmp_path / "kept").rename(wheels[0])
    shutil.rmtree(venv)
    author.hpctorch(*command)
    assert list_installed(tmp_path / "again") == ["ignored-1", "library-0.0.0", "nested-0.0.0"]


def test_record_names_its_folder_and_a_build_that_is_gone(author, tmp_path):
    assert "hpctorch repeat paper/hpctorch-record NEW_VENV" in author.said
    (tmp_path / "hpctorch-build").symlink_to(tmp_path / "purged")
    assert f"its build {tmp_path}/purged is gone" in author.hpctorch("record", tmp_path, code=2).stderr
