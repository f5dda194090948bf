"""Builds the Cython core. The project's metadata is in pyproject.toml."""

import os
import sys
from glob import glob
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# No -march=native: each kernel names its own instructions, and is picked at run time.
FLAGS = ["/O2"] if sys.platform == "win32" else ["-O3", "-g0", "-fno-math-errno"]
FLAGS += os.environ.get("FFM_CFLAGS", "").split()  # last, so that `make fuzz` can override
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
}


def extension(source: str) -> Extension:
    name = Path(source).stem
    return Extension(
        f"ffmcli.native.{name}",
        [source, *(sorted(glob("src/simd/*.c")) if name == "rowloop" else [])],
        include_dirs=["src"],
        depends=sorted(glob("src/simd/*.h")),
        extra_compile_args=FLAGS,
    )


setup(
    ext_modules=cythonize(
        [extension(source) for source in sorted(glob("src/*.pyx"))],
        include_path=["src"],
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
    )
)
