"""Gives programs and libraries their own copies of the toolchain's libraries, with the licences.

They then need only glibc 2.28.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path

TOOLCHAIN = Path(__file__).resolve().parents[1] / "build/toolchain"


def patchelf(*arguments: str | Path) -> str:
    return subprocess.check_output([TOOLCHAIN / "bin/patchelf", *arguments], text=True)


def needs_of(binary: Path) -> set[str]:
    return set(patchelf("--print-needed", binary).split())


def find_libraries(binaries: list[Path], left_out: tuple[str, ...]) -> set[str]:
    found: set[str] = set()
    pending = list(binaries)
    while pending:
        for name in needs_of(pending.pop()) - found:
            if (TOOLCHAIN / "lib" / name).exists() and not name.startswith(left_out):
                found.add(name)
                pending.append(TOOLCHAIN / "lib" / name)
    return found


def copy_library(name: str, to: Path) -> None:
    # OpenSSL would take its configuration from whoever makes that folder on the other machine.
    here = bytes(TOOLCHAIN)
    nowhere = b"/nonexistent".ljust(len(here), b"/")
    to.write_bytes((TOOLCHAIN / "lib" / name).read_bytes().replace(here, nowhere))
    subprocess.check_call([TOOLCHAIN / "bin/x86_64-conda-linux-gnu-strip", "--strip-debug", to])


def copy_licences(libraries: set[str], folder: Path) -> None:
    files = {f"lib/{name}" for name in libraries}
    for record in (TOOLCHAIN / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if files.isdisjoint(package["files"]):
            continue
        info = TOOLCHAIN / "pkgs" / record.stem / "info"
        to = folder / package["name"]
        to.mkdir(parents=True, exist_ok=True)
        if (info / "licenses").exists():
            shutil.copytree(info / "licenses", to, dirs_exist_ok=True)
        licence = json.loads((info / "index.json").read_text())["license"]
        (to / "ABOUT").write_text(f"{record.stem} from conda-forge, under {licence}\n")


def carry(binaries: list[Path], folder: Path, name_prefix: str, left_out: list[str]) -> None:
    # A process must have one libgcc_s, so it is never renamed. The server needs a newer one than
    # old systems have, but the client does not.
    libraries = find_libraries(binaries, (*left_out, *(["libgcc_s."] if name_prefix else [])))
    copy_licences(libraries, folder / "licenses")
    copies = []
    for name in libraries:
        copies.append(folder / (name_prefix + name))
        copy_library(name, copies[-1])
        patchelf("--set-soname", name_prefix + name, copies[-1])
    for binary in binaries + copies:
        for name in needs_of(binary) & libraries if name_prefix else ():
            patchelf("--replace-needed", name, name_prefix + name, binary)
        # Unlike DT_RUNPATH, DT_RPATH goes before LD_LIBRARY_PATH.
        path = Path("$ORIGIN", os.path.relpath(folder, binary.parent))
        patchelf("--force-rpath", "--set-rpath", path, binary)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the copies")
    parser.add_argument("binaries", type=Path, nargs="+")
    parser.add_argument("--name-prefix", default="", help="lets them load beside other versions")
    parser.add_argument("--leave-out", nargs="*", default=[], help="the beginnings of names")
    flags = parser.parse_args()
    carry(flags.binaries, flags.folder, flags.name_prefix, flags.leave_out)
