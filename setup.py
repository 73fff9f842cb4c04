"""Compiles each module that has C types beside it.

Without a C compiler, or with `KREMAP_UNCOMPILED=1`, they run as plain Python.
"""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

ROOTS = ["proxy", "pipeline"]
FLAGS = [
    "-O1",
    "-g0",
]  # as fast as -O3 on this code, which mostly calls Python's C API, and far quicker to build

modules = [
    Extension(
        ".".join(types.with_suffix("").parts[1:]), [str(types.with_suffix(".py"))], extra_compile_args=FLAGS
    )
    for root in ROOTS
    for types in sorted(Path(root).rglob("*.pxd"))
    if not os.environ.get("KREMAP_UNCOMPILED")
]
compiled = cythonize(
    modules,
    build_dir="build",
    include_path=ROOTS,
    compiler_directives={"language_level": 3, "annotation_typing": False},
)
for module in compiled:
    module.optional = True
setup(ext_modules=compiled, options={"build_ext": {"parallel": os.cpu_count()}})
