"""Installs groups of pinned conda-forge packages under build/toolchain.

usage: install.py GROUP...   add these groups to what is installed
       install.py --lock     solve GROUPS again, and rewrite packages.lock

It runs on Python 3.9, with requirements.txt. CONDA_CHANNEL_ALIAS names a mirror.
"""

from __future__ import annotations

import asyncio
import fcntl
import os
import sys
from pathlib import Path
from typing import NamedTuple

import rattler

LOCK = Path(__file__).resolve().with_name("packages.lock")
TOOLCHAIN = LOCK.parents[1] / "build/toolchain"

GROUPS = {
    # gRPC is pinned for TuneGrpc, in proto/wire.h. An older spdlog brings its own fmt.
    "core": """gxx_linux-64=14 sysroot_linux-64=2.28 ccache cmake ninja patchelf pkg-config
        libgrpc=1.83 libprotobuf cli11 fmt>=12 gmock gtest jemalloc libboost-headers libhwy
        nlohmann_json pcre2 prometheus-cpp spdlog=1.17 xxhash""",
    "cuda": "cuda-version=13.0 cuda-nvcc-impl cuda-cudart-static",
    "baselines": "libcublas-dev",
    # An older clang-tidy also checks the libraries' headers, which takes several times as long.
    "checks": "clangxx=22 clang-tools=22 compiler-rt=22 shellcheck",
    "deploy": "docker-compose=5 etcd=3.4 kubernetes-helm=4.2 kubernetes-server=1.34",
    "cluster": "buildah cni-plugins coredns kubernetes-client=1.34 kubernetes-node=1.34 runc",
    "llama": "llama.cpp==9222[build=cpu*]",
    "python3.11": "python=3.11",
    "python3.12": "python=3.12",
}
OLDEST_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}


class Pin(NamedTuple):
    """A line of the lock file."""

    file: str  # PLATFORM/NAME-VERSION-BUILD.conda
    sha256: str
    groups: str  # With commas.

    def record(self) -> rattler.RepoDataRecord:
        platform, file = self.file.split("/")
        name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
        package = rattler.PackageRecord(
            name, version, build, 0, platform, sha256=bytes.fromhex(self.sha256)
        )
        source = channel().base_url
        return rattler.RepoDataRecord(package, file, source + self.file, source)


def channel() -> rattler.Channel:
    mirror = os.environ.get("CONDA_CHANNEL_ALIAS")
    return rattler.Channel("conda-forge", rattler.ChannelConfig(mirror) if mirror else None)


def prefix_of(group: str) -> Path:
    """An environment has room for one Python, and the others would change the build's libraries."""
    apart = group.startswith(("python", "llama", "cluster"))
    return TOOLCHAIN / "envs" / group if apart else TOOLCHAIN


def by_prefix(groups: set[str]) -> dict[Path, set[str]]:
    return {
        prefix: {group for group in groups if prefix_of(group) == prefix}
        for prefix in sorted({prefix_of(group) for group in groups})
    }


async def solve(
    groups: set[str], pinned: list[rattler.RepoDataRecord]
) -> list[rattler.RepoDataRecord]:
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), "0")
        for name, version in OLDEST_SYSTEM.items()
    ]
    return await rattler.solve(
        [channel()],
        [spec for group in sorted(groups) for spec in GROUPS[group].split()],
        platforms=["linux-64", "noarch"],
        virtual_packages=system,
        pinned_packages=pinned,
    )


async def lock() -> None:
    users: dict[tuple[str, str], list[str]] = {}
    for groups in by_prefix(set(GROUPS)).values():
        together = await solve(groups, [])
        for group in sorted(groups):
            for record in await solve({group}, together):
                assert record.sha256 is not None
                package = f"{record.subdir}/{record.file_name}", record.sha256.hex()
                users.setdefault(package, []).append(group)
    pins = [Pin(*package, ",".join(groups)) for package, groups in sorted(users.items())]
    LOCK.write_text("".join(" ".join(pin) + "\n" for pin in pins))


async def install(wanted: set[str]) -> None:
    pins = [Pin(*line.split()) for line in LOCK.read_text().splitlines()]
    for prefix, groups in by_prefix(wanted).items():
        prefix.mkdir(parents=True, exist_ok=True)
        with (prefix / "installed").open("a+") as stamp:
            fcntl.flock(stamp, fcntl.LOCK_EX)
            stamp.seek(0)
            before = stamp.read()
            groups |= set(before.split()) & set(GROUPS)
            chosen = [pin for pin in pins if groups & set(pin.groups.split(","))]
            after = "\n".join([*sorted(groups), *(pin.sha256 for pin in chosen)])
            if after == before:
                continue
            print(f"Installing {', '.join(sorted(groups))} in {prefix}", file=sys.stderr)
            await rattler.install(
                [pin.record() for pin in chosen],
                prefix,
                cache_dir=TOOLCHAIN / "pkgs",
                show_progress=sys.stderr.isatty(),
            )
            stamp.truncate(0)
            stamp.write(after)


if __name__ == "__main__":
    arguments = set(sys.argv[1:])
    if arguments != {"--lock"} and not (arguments and arguments <= set(GROUPS)):
        sys.exit(f"{__doc__}\nThe groups are {', '.join(GROUPS)}.")
    asyncio.run(lock() if arguments == {"--lock"} else install(arguments))
    # rattler's threads may still be calling into Python, and crash it if it shuts down under them.
    os._exit(0)
