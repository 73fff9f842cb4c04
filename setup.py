"""Compiles the native core (`.pyx`), and each plain module that has C types (`.pxd`) beside it.

Without a C compiler, or with `KREMAP_UNCOMPILED=1`, the `.py` file of each runs as it is.
"""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

ROOTS = ["proxy", "pipeline"]
# For code that mostly calls Python's C API, -O1 is as fast as -O3, and far quicker to build.
FLAGS = {".pyx": ["-O2", "-g0"], ".py": ["-O1", "-g0"]}


class AllOrNone(build_ext):
    """The compiled modules call each other in C, so some can't run without the others."""

    def run(self):
        try:
            super().run()
        except (BaseError, CCompilerError) as error:
            self.warn(f"kremap will run uncompiled: {error}")
            for output in self.get_outputs():
                Path(output).unlink(missing_ok=True)
            self.extensions = []


def extension(twin):
    source = native if (native := twin.with_suffix(".pyx")).exists() else twin
    name = ".".join(twin.with_suffix("").parts[1:])
    return Extension(name, [str(source)], include_dirs=ROOTS, extra_compile_args=FLAGS[source.suffix])


modules = [
    extension(types.with_suffix(".py"))
    for root in ROOTS
    for types in sorted(Path(root).rglob("*.pxd"))
    if types.with_suffix(".py").exists() and not os.environ.get("KREMAP_UNCOMPILED")
]
compiled = cythonize(
    modules,
    build_dir="build",
    include_path=ROOTS,
    compiler_directives={"language_level": 3, "annotation_typing": False},
)
setup(
    ext_modules=compiled,
    cmdclass={"build_ext": AllOrNone},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
