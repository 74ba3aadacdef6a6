"""Developing the miniature in a checkout of one's own."""

from support import git, miniature, run, write


def test_only_what_was_edited_is_rebuilt_and_the_checkout_is_only_read(user):
    sources = miniature(user.folder / "sources")
    checkout = user.folder / "sources/torch"
    site = user.profile(conda={"python": "3.11"}, **{**sources, "torch": {"source": str(checkout), "editable": True}})

    def append(name, text):
        write(checkout / name, (checkout / name).read_text() + text)

    user.hpctorch("build", "--site", site)
    build, untouched = user.current, next(user.workspace.glob("src/torch/build/**/collectives.cpp.o"))
    compiled = untouched.stat().st_mtime_ns

    append("torch/distributed.py", "answer = 41\n")
    assert user.python("import torch; print(torch.distributed.answer)") == "41"
    assert "nothing to do" in user.hpctorch("build", "--site", site).stdout

    append("csrc/maths.cpp", 'extern "C" int answer() { return 42; }\n')
    write(checkout / "torch/added.py", "answer = 43\n")
    said = user.hpctorch("build", "--site", site).stderr
    assert "configure torch:" not in said
    assert untouched.stat().st_mtime_ns == compiled
    assert user.python("import torch.added; print(torch._C.library.answer(), torch.added.answer)") == "42 43"

    git(checkout, "commit", "--quiet", "--all", "--message=answer")
    append("csrc/maths.cpp", 'extern "C" int again() { return 44; }\n')
    said = user.hpctorch("build", "--site", site).stderr
    assert "configure" not in said
    assert "compiling torchvision" not in said
    log = user.hpctorch("logs").stdout.partition("== install torchvision")[0]
    assert "cmake --build" in log
    assert "== environment" not in log
    assert "-m pip" not in log
    assert "optimiser" not in said
    assert "ok          mpi" in said
    run(
        build / "env/bin/python", "-m", "wheel", "unpack", "-d", user.folder, *build.glob("wheels/torch-*")
    )  # checks RECORD
    assert user.python("import torch, torchvision; print(torch._C.library.again())") == "44"
    assert user.current == build
    assert len(list(user.workspace.glob("wheels/torch-*"))) == 1
    assert git(checkout, "status", "--porcelain", "--ignored").split() == [
        "M",
        "csrc/maths.cpp",
        "??",
        "torch/added.py",
    ]

    assert "ok          nms" in user.hpctorch("build", "--site", site, "--set", "torchvision.env.CFLAGS=-O0").stderr

    append("csrc/stub.c", "int by_setuptools = 45;\n")
    user.hpctorch("build", "--site", site)
    assert "by_setuptools" in run("nm", "-D", *build.glob("env/lib/python3.11/site-packages/torch/_stub*")).stdout

    good = (checkout / "csrc/maths.cpp").read_text()
    append("csrc/maths.cpp", "this is no C++\n")
    assert f"{checkout}/csrc/maths.cpp:" in user.hpctorch("build", "--site", site, code=1).stderr

    write(checkout / "csrc/maths.cpp", f"#define WRONG_DOT\n{good}")
    assert "`current` names it" in user.hpctorch("build", "--site", site, code=1).stderr
    user.hpctorch("clean")
    assert user.python("import torch; print(torch._C.library.again())") == "44"

    write(user.workspace / "src/torch/csrc/stub.c", "int edited_in_the_copy;\n")
    assert f"git -C {checkout} apply" in user.hpctorch("build", "--site", site, code=1).stderr


def test_a_link_that_becomes_a_folder_or_the_reverse_never_leads_to_the_users_files(user):
    checkout, library = user.folder / "sources/torch", user.folder / "library"
    site = user.profile(torch={**miniature(checkout.parent)["torch"], "editable": True}, torchvision=False)
    write(library / "a.h", "mine")
    for is_link in (True, False, True):
        run("rm", "-rf", checkout / "dep")
        if is_link:
            (checkout / "dep").symlink_to(library)
        else:
            write(checkout / "dep/a.h", "vendored")
            git(checkout, "add", "--all")
        user.hpctorch("build", "--site", site, "--until", "fetch")
        assert (user.workspace / "src/torch/dep/a.h").read_text() == ("mine" if is_link else "vendored")
        assert (library / "a.h").read_text() == "mine"


def test_in_place_keeps_the_users_environment_and_links_the_checkout_into_it(user):
    prefix = user.environment(user.folder / "mine", "python=3.11")
    marker = write(prefix / "mine.txt", "")
    torch = {**miniature(user.folder / "sources")["torch"], "editable": True}
    user.site = user.profile(conda={"env": str(prefix), "in_place": True}, torch=torch, torchvision=False)

    user.build("--until", "verify")
    assert not (prefix / "lib/python3.11/site-packages/torch").exists()
    assert not (user.workspace / "current").exists()

    user.build()
    assert marker.exists()
    installed = prefix / "lib/python3.11/site-packages/torch/distributed.py"
    assert installed.resolve() == user.folder / "sources/torch/torch/distributed.py"
