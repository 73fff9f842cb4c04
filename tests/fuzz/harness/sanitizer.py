"""A copy of the proxy whose native core is built with AddressSanitizer."""

import shutil
import sys
from pathlib import Path

import kremap
from tests.support.packages import c_compiler, run


def sanitized(folder):
    """The variables under which Python imports that copy."""
    package, compiler = shutil.copytree(Path(kremap.__file__).parent, folder / "kremap"), c_compiler()
    sources = list(package.rglob("*.pyx"))
    for each in sources:
        for built in each.parent.glob(f"{each.stem}.*.so"):
            built.unlink()
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-3", "-j2", "--inplace", *sources]
    run(command, folder, CC=compiler, CFLAGS=f"-O1 -fsanitize=address -I{folder}")
    for each in sources:
        assert b"__asan_report" in next(each.parent.glob(f"{each.stem}.*.so")).read_bytes()
    libraries = (
        run(["sh", "-c", f"{compiler} -print-file-name={name}.so"], folder)
        for name in ("libasan", "libstdc++")
    )
    return {
        "PYTHONPATH": str(folder),
        "PYTHONMALLOC": "malloc",  # or small objects would have no guards around them
        "LD_PRELOAD": " ".join(map(str.strip, libraries)),
        "ASAN_OPTIONS": "detect_leaks=0",
    }
