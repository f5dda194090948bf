"""Builds the Cython core. The project's metadata is in pyproject.toml."""

import os
import sys
from glob import glob
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# No -march=native: each kernel names its own instructions, and is picked at run time.
FLAGS = ["/O2"] if sys.platform == "win32" else ["-O3", "-g0", "-fno-math-errno"]
# Nothing reads the floating-point flags, and GCC vectorises a loop that selects only if told so.
GIBBS_FLAGS = [] if sys.platform == "win32" else ["-fno-trapping-math"]
FLAGS += os.environ.get("FFM_CFLAGS", "").split()  # last, so that `make fuzz` can override
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
}
# The modules that have C kernels.
C_FOLDERS = {"rowloop": "src/simd", "gibbs": "src/gibbs", "als": "src/als"}
JOBS = min(os.cpu_count() or 1, 4)


def extension(source: str) -> Extension:
    name = Path(source).stem
    return Extension(
        f"ffmcli.native.{name}",
        [source, *(sorted(glob(f"{C_FOLDERS[name]}/*.c")) if name in C_FOLDERS else [])],
        include_dirs=["src"],
        depends=sorted({*glob("src/simd/*.h"), *glob(f"{C_FOLDERS.get(name, 'src')}/*.h")}),
        extra_compile_args=GIBBS_FLAGS * (name == "gibbs") + FLAGS,
    )


class CythonBuild(build_ext):
    """Runs Cython only when there is something to build, and not for a source distribution."""

    def run(self) -> None:
        translated = cythonize(
            self.extensions,
            include_path=["src"],
            build_dir="build/cython",
            compiler_directives=DIRECTIVES,
            nthreads=JOBS,
        )
        for own, as_c in zip(self.extensions, translated, strict=True):
            own.sources, own.depends = as_c.sources, as_c.depends
        super().run()


if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(
        ext_modules=[extension(source) for source in sorted(glob("src/*.pyx"))],
        cmdclass={"build_ext": CythonBuild},
        options={"build_ext": {"parallel": JOBS}},
    )
