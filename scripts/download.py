"""Downloads one set of weights from the Hugging Face Hub, and prints the folder that has them."""

import argparse
import glob
import re
import sys
from collections.abc import Iterable
from pathlib import PurePosixPath

from huggingface_hub import HfApi, snapshot_download
from huggingface_hub.errors import HfHubHTTPError

INDEX = ".safetensors.index.json"
UNITS = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


def set_of(file: str) -> str:
    """The same for every part of a split file, and for their index."""
    return re.sub(r"-\d+-of-\d+(?=\.\w+$)|\.index\.json$", "", file)


def folder_of(file: str) -> PurePosixPath:
    return PurePosixPath(file).parent


def refuse(reason: str, files: Iterable[str]) -> SystemExit:
    choices = {set_of(file): file for file in sorted(files, reverse=True)}
    return SystemExit(
        "\n  ".join([f"{reason}. Name one of these as the path:", *sorted(choices.values())])
    )


def choose_weights(files: list[str], path: str) -> list[str]:
    weights = [file for file in files if file.endswith((".safetensors", ".gguf"))]
    if not weights:
        raise SystemExit("the repository has no .safetensors or .gguf file")
    if path in files and (parts := [file for file in weights if set_of(file) == set_of(path)]):
        return parts

    # An index may give its parts any names.
    folder = folder_of(path) if path in files and path.endswith(INDEX) else PurePosixPath(path)
    inside = [file for file in weights if folder_of(file) == folder]
    if not inside:
        raise refuse(f"no weights are at {path or '.'!r}", weights)
    if tensors := [file for file in inside if file.endswith(".safetensors")]:
        # Mistral's repositories hold the weights a second time, in a layout of their own.
        return [
            file for file in tensors if "consolidated" not in PurePosixPath(file).name
        ] or tensors
    models = [file for file in inside if not re.search("mmproj|imatrix", PurePosixPath(file).name)]
    if len({set_of(file) for file in models}) != 1:
        raise refuse("the repository has several sets of weights", weights)
    return models


def choose(files: list[str], path: str) -> list[str]:
    """The weights that a path in the repository means, and the settings beside them."""
    weights = choose_weights(files, path)
    folder = folder_of(weights[0])
    return weights + [
        file for file in files if file.endswith(".json") and folder_of(file) == folder
    ]


def in_bytes(quantity: str) -> int:
    return int(quantity[:-2]) * UNITS[quantity[-2:]]


def download(options: argparse.Namespace) -> str:
    model = HfApi().model_info(options.repository, revision=options.revision, files_metadata=True)
    sizes = {file.rfilename: file.size or 0 for file in model.siblings or []}
    chosen = choose(list(sizes), options.path)
    needed = sum(sizes[file] for file in chosen)
    if options.size_limit and needed > in_bytes(options.size_limit):
        raise SystemExit(
            f"the files take {needed:,} bytes, and the size limit is {options.size_limit}"
        )
    return snapshot_download(
        options.repository,
        revision=options.revision,
        local_dir=options.into,
        allow_patterns=[glob.escape(file) for file in chosen],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="ORG/NAME")
    parser.add_argument("--path", default="", help="a folder or a file in it")
    parser.add_argument("--revision", default="main")
    parser.add_argument("--into", help="a folder; default: the Hugging Face cache")
    parser.add_argument("--size-limit", help="such as 200Gi")
    try:
        print(download(parser.parse_args()))
    except HfHubHTTPError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
