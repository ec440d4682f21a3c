"""What is installed works outside the checkout."""

import subprocess

import pytest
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
    assert f"{unpacked}/bin/../lib/qlinear/libgrpc" in run("ldd", program)
    with Server("--model", SAMPLE, program=program) as server:
        assert "agrees" in run(unpacked / "bin/qlinear", "--server", server.address, "verify")


def test_a_cmake_project_finds_the_client(unpacked, server, tmp_path):
    run("cmake", "-S", ROOT / "examples/cmake", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={unpacked}")
    run("cmake", "--build", tmp_path)
    assert "256 outputs" in run(tmp_path / "gemv", server.address)
