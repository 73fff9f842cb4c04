"""Programs that the tests need, fetched once into the user's cache, without root.

Run as a module, it prints the command of a C compiler, for the Makefile.
"""

import asyncio
import fcntl
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import rattler

from kremap.demo.jars import SetupError, cache_directory


def cached(name, fill):
    """A folder of the cache. `fill` is given it, empty, until it has succeeded once."""
    folder = cache_directory() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # `make test` has two processes
        if not (folder / "complete").exists():
            print(f"Preparing {folder} ...", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / "complete").touch()
    return folder


def run(command, folder, **variables):
    """One step of filling a folder. Returns its output."""
    result = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise SetupError(f"couldn't prepare {folder.name}: {(result.stdout + result.stderr)[-3000:]}")
    return result.stdout


def from_conda_forge(program, package, version):
    async def install(prefix):
        downloads = cache_directory() / "conda"
        solved = await rattler.solve(
            [os.environ.get("KREMAP_CONDA_CHANNEL", "conda-forge")],
            [f"{package} {version}.*"],
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(solved, prefix, cache_dir=downloads, show_progress=False)

    def fill(prefix):
        try:
            asyncio.run(install(prefix))
        except Exception as error:
            raise SetupError(f"couldn't fetch {package} {version} from conda-forge: {error}") from None

    return str(cached(f"{package}-{version}", fill) / "bin" / program)


def from_distribution(package):
    """The program of that name on the PATH, or else apt's, with the libraries that the machine lacks."""

    def fill(folder):
        if not shutil.which("apt-get"):
            raise SetupError(f"there is no apt-get to fetch {package} with; put it on the PATH")
        for own in ("lists", "archives"):
            (folder / own / "partial").mkdir(parents=True)
        apt = ["apt-get", f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]
        subprocess.run([*apt, "-qq", "update"], check=False)  # some other repository may be broken
        plan = run([*apt, "install", "--simulate", "--no-install-recommends", package], folder)
        missing = [line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")]
        run([*apt, "download", *{package, *missing}], folder)
        for archive in folder.glob("*.deb"):
            run(["dpkg-deb", "--extract", archive, "root"], folder)
        shutil.rmtree(folder / "lists")
        libraries = shlex.quote(os.pathsep.join(map(str, folder.glob("root/**/lib/*-linux-*"))))
        (program,) = (shlex.quote(str(each)) for each in folder.glob(f"root/usr/*bin/{package}"))
        (folder / package).write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {program} "$@"\n')
        (folder / package).chmod(0o755)

    return shutil.which(package) or str(cached(f"apt-{package}", fill) / package)


def with_path_of(program):
    """The PATH, with a fetched program's folder first."""
    return f"{Path(program).parent}{os.pathsep}{os.environ['PATH']}"


def c_compiler():
    own = os.environ.get("CC") or shutil.which("cc")
    # Debian keeps a part of Python's headers where only its own compiler looks.
    return own or shlex.join([from_conda_forge("gcc", "gcc", "14"), "-idirafter", "/usr/include"])


if __name__ == "__main__":
    print(c_compiler())
