import importlib.util

import pytest

from kerosene_async._platform import GC_KIND

HAS_SLICES = GC_KIND == "generational" and bool(importlib.util.find_spec("kerosene_async._collector._slices"))
needs_slices = pytest.mark.skipif(not HAS_SLICES, reason="this Python cannot collect in slices")
