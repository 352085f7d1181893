"""The imports that PyInstaller cannot see: those of the compiled core, and those made by name."""

from importlib.util import find_spec

from PyInstaller.utils.hooks import collect_submodules  # type: ignore[import-untyped, import-not-found, unused-ignore]

hiddenimports = collect_submodules("kerosene_async._core")  # its sources show what it imports
if find_spec("psutil") is not None:  # the resident size, where there is no /proc
    hiddenimports.append("psutil")
