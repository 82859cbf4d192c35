#!/usr/bin/env python3
"""Fills a folder with all that `install.sh --wheels` needs, on any machine with internet and pip."""

import argparse
import email
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
# These publish no wheels, so they travel as source and the box builds them.
SOURCE_ONLY = {"igtl": "crcmod", "cuda": "pycuda"}
JETPACK_GLIBC_MINOR = 39


def download(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(folder), *arguments]
    if subprocess.run(command).returncode:
        sys.exit("error: pip could not download everything; its reason is above.")


def requirements(extras: list[str]) -> list[str]:
    settings = tomllib.loads((HERE.parent / "pyproject.toml").read_text(encoding="utf-8"))
    project = settings["project"]
    optional = [each for extra in extras for each in project["optional-dependencies"][extra]]
    return ["pip", *settings["build-system"]["requires"], *project["dependencies"], *optional]


def write_placeholder(source: Path, folder: Path) -> Path:
    """An empty wheel that needs what the source needs to build and to run.

    pip resolves for another machine only among wheels.
    """
    stem = source.name.removesuffix(".tar.gz")
    with tarfile.open(source) as archive:
        files = {
            name: file.read().decode()
            for name in ("PKG-INFO", "pyproject.toml")
            if f"{stem}/{name}" in archive.getnames() and (file := archive.extractfile(f"{stem}/{name}"))
        }
    about = email.message_from_string(files["PKG-INFO"])
    build = tomllib.loads(files.get("pyproject.toml", "")).get("build-system", {})
    needs = [*about.get_all("Requires-Dist", []), *build.get("requires", ["setuptools", "wheel"])]
    lines = ["Metadata-Version: 2.1", f"Name: {about['Name']}", f"Version: {about['Version']}"]
    lines += [f"Requires-Dist: {each}" for each in needs]
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The defaults fit JetPack 7.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arch", choices=("aarch64", "x86_64"), default="aarch64", help="the box's")
    parser.add_argument("--python-version", default="3.12", metavar="3.N", help="the box's; default 3.12")
    parser.add_argument("--backend", choices=("tensorrt", "cpu"), default="tensorrt")
    parser.add_argument("--cuda", type=int, default=13, help="the major version of the box's CUDA")
    options = parser.parse_args()

    extras = re.findall(r"^extras=(\S+)", (HERE / "install.sh").read_text(), re.MULTILINE)[0].split(",")
    pins = []
    if options.backend == "tensorrt":
        extras.append("cuda")
        pins.append(f"cuda-bindings=={options.cuda}.*")
    target = ["--only-binary=:all:", f"--python-version={options.python_version}"]
    target += [f"--platform=manylinux_2_{n}_{options.arch}" for n in range(JETPACK_GLIBC_MINOR, 16, -1)]
    target += [f"--platform=manylinux2014_{options.arch}"]

    with TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        names = [name for extra, name in SOURCE_ONLY.items() if extra in extras]
        download(scratch, "--no-deps", f"--no-binary={','.join(names)}", *names)
        sources = list(scratch.glob("*.tar.gz"))
        placeholders = [write_placeholder(source, scratch) for source in sources]
        try:
            download(options.folder, *target, *map(str, placeholders), *requirements(extras), *pins)
        finally:
            for placeholder in placeholders:
                (options.folder / placeholder.name).unlink(missing_ok=True)
        for source in sources:
            shutil.copy(source, options.folder)
    print(f"Copy {options.folder} and this checkout to the box, and pass the folder to install.sh --wheels.")


if __name__ == "__main__":
    main()
