"""What is installed works outside the checkout."""

import re
import subprocess
from pathlib import Path

import pytest
import qlinear
from conftest import BIN, ROOT, SAMPLE, Server


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("cpack", "--config", BIN.parent / "CPackConfig.cmake", "-G", "TGZ", "-B", folder)
    run("tar", "-xf", next(folder.glob("*.tar.gz")), "-C", folder, "--strip-components=1")
    return folder


def test_the_tarball_carries_its_libraries(unpacked):
    program = unpacked / "bin/qlinear-server"
    for library in ("libgrpc", "libstdc++", "libgcc_s"):
        assert f"{unpacked}/bin/../lib/qlinear/{library}" in run("ldd", program)
    with Server("--model", SAMPLE, program=program) as server:
        assert "agrees" in run(unpacked / "bin/qlinear", "--server", server.address, "verify")


def test_nothing_needs_more_than_glibc_2_28(unpacked):
    files = [*unpacked.glob("bin/*")]
    for folder in (unpacked / "lib", Path(qlinear.__file__).parent):
        files += folder.rglob("*.so*")
    headers = run("x86_64-conda-linux-gnu-objdump", "--private-headers", *files)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 28
    assert not re.findall(r"R(?:UN)?PATH\s+(?:\S+:)?/.*", headers)


def test_the_wheel_needs_no_newer_libgcc_than_such_systems_have():
    files = Path(qlinear.__file__).parent.rglob("*.so*")
    headers = run("x86_64-conda-linux-gnu-objdump", "--private-headers", *files)
    assert max(map(int, re.findall(r"\bGCC_(\d+)\.", headers))) <= 7


def test_a_cmake_project_finds_the_client(unpacked, server, tmp_path):
    flags = [
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={unpacked}",
        "-DCMAKE_CXX_COMPILER=x86_64-conda-linux-gnu-g++",
    ]
    run("cmake", "-S", ROOT / "examples/cmake", "-B", tmp_path, *flags)
    run("cmake", "--build", tmp_path)
    assert "256 outputs" in run(tmp_path / "gemv", server.address)
