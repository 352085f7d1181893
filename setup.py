"""Compile the job core and the C modules where a C compiler exists; install without them elsewhere."""

import os
import runpy
import shutil
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

FLAGS = (
    []
    if sys.platform == "win32"
    else ["-O3", "-g0", "-fvisibility=hidden"] + ["-fno-plt"] * (sys.platform == "linux")
)
FLAGS += os.environ.get("KEROSENE_CFLAGS", "").split()  # these come last, so they can override -O3

CORE = "kerosene_async._core._compiled"
IN_C = {  # with what is lost if each cannot be compiled
    "kerosene_async.memory._hook": "memory tracking will be unavailable",
    "kerosene_async._collector._slices": "garbage will be found by full collections",
}
if sys.version_info < (3, 12):
    IN_C["kerosene_async._gate._tracing"] = "threads will give way only in give_way()"


class BuildIfPossible(build_ext):
    def build_extensions(self) -> None:
        self.parallel = self.parallel or os.cpu_count()
        super().build_extensions()
        self.extensions = [
            each for each in self.extensions if Path(self.get_ext_fullpath(each.name)).exists()
        ]

    def build_extension(self, extension: Extension) -> None:
        try:
            super().build_extension(extension)
        except (BaseError, CCompilerError, OSError) as error:
            if os.environ.get("KEROSENE_REQUIRE_COMPILED"):
                raise
            lost = IN_C.get(extension.name, "jobs will run interpreted")
            self.warn(f"could not compile ({error}): {lost}")
            Path(self.get_ext_fullpath(extension.name)).unlink(missing_ok=True)


DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,
    "infer_types": True,
    "nonecheck": True,  # users can make an object with __new__ alone, whose fields are then None
    "binding": False,  # or a method would not check the type of `self`
    "embedsignature": True,
    "embedsignature.format": "clinic",
    "auto_pickle": False,
    "freethreading_compatible": True,
}


def written_in_c(name: str) -> Extension:
    source = Path(*name.split(".")).with_suffix(".c")
    headers = [header.as_posix() for header in source.parent.glob("*.h")]
    return Extension(name, [source.as_posix()], depends=headers, extra_compile_args=FLAGS)


def core() -> Extension:
    folder = Path("build/cython/kerosene_async/_core")
    folder.mkdir(parents=True, exist_ok=True)
    for package in (folder, folder.parent):
        (package / "__init__.py").touch()
    shutil.copy("kerosene_async/_core/_fast.pxd", folder)
    source = folder / "_compiled.pyx"
    source.write_text(runpy.run_path("compile_core.py")["translate"](), encoding="utf-8")
    extension = Extension(CORE, [source.as_posix()], extra_compile_args=FLAGS)
    return cythonize(extension, include_path=["build/cython"], force=True, compiler_directives=DIRECTIVES)[0]


if os.environ.get("KEROSENE_PURE"):  # a wheel for any platform, such as a browser
    setup()
else:
    setup(ext_modules=[core(), *map(written_in_c, IN_C)], cmdclass={"build_ext": BuildIfPossible})
