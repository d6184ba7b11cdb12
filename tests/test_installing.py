"""What Meson would build and install, alone and as a subproject. tests/packages/run does it for real."""
import fnmatch
import json
import pathlib
import shutil
import subprocess

TOP = pathlib.Path(__file__).resolve().parents[1]


def configure(source, build, *options):
    """Gives a reader of Meson's introspection files."""
    done = subprocess.run(["meson", "setup", build, source, *options], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return lambda name: json.loads((build / f"meson-info/intro-{name}.json").read_text())


def test_a_plain_build_installs_where_it_is_told_and_the_packages_take_all_of_it(tmp_path):
    read = configure(TOP, tmp_path, "--prefix=/usr", "--libdir=lib/machine")
    installed = set(read("installed").values())
    assert installed >= {"/usr/sbin/mount.nfsrdma-fuse", "/usr/lib/machine/pkgconfig/nfsrdma.pc",
                         "/usr/include/nfsrdma/nfsrdma.h", "/usr/include/nfsrdma/nfsrdma.hpp"}
    patterns = [line for listing in (TOP / "debian").glob("*.install") for line in listing.read_text().split()]
    assert [path for path in installed if not any(fnmatch.fnmatch(path, f"/{each}*") for each in patterns)] == []
    assert not {each["name"] for each in read("dependencies")} & {"gtest", "gmock", "rapidcheck", "benchmark"}


def test_the_mount_can_be_left_out_with_all_that_it_needs(tmp_path):
    read = configure(TOP, tmp_path, "-Dmount=false")
    installed = read("installed").values()
    assert any(path.endswith("/bin/nfsrdma") for path in installed) and not any("fuse" in path for path in installed)
    assert not {each["name"] for each in read("dependencies")} & {"fuse3", "liburing"}


def test_a_subproject_is_the_library_alone_whatever_its_parent_has_chosen(tmp_path):
    parent = shutil.copytree(TOP / "tests/packages/outside", tmp_path / "parent")
    shutil.copy(TOP / "examples/cat.c", parent)
    (parent / "subprojects").mkdir()
    (parent / "subprojects/nfsrdma").symlink_to(TOP)
    read = configure(parent, tmp_path / "build", "--force-fallback-for=nfsrdma", "-Dnfsrdma:cpp_std=c++11")
    ours = [target for target in read("targets") if target["subproject"]]
    assert [target["name"] for target in ours if target["type"] != "static library"] == ["nfsrdma"]
    compiled = [target for target in ours if target["type"] == "static library"]
    assert "api" in [target["name"] for target in compiled]
    for target in compiled:
        assert {"-std=c++20", "-fPIC"} <= set(target["target_sources"][0]["parameters"]), target["name"]
    assert not {each["name"] for each in read("dependencies")} & {"fuse3", "CLI11", "nlohmann_json", "ncursesw"}
