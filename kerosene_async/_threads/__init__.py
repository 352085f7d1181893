"""Managed threads, pools, the mailbox and registries.

The mailbox is compiled with the job core, and KEROSENE_INTERPRETED=1 runs its sources in the same way.
"""

import sys
from importlib import machinery

from .._jobs._ready import COMPILED

if not COMPILED:
    sys.path_importer_cache[__path__[0]] = machinery.FileFinder(
        __path__[0], (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES)
    )
