"""Reading and writing media with numpy. Readers fetch what they are told to, and plan nothing."""

import sys

from avsync.framing import baked, geometry, moving

# The plans in clips that release 0.2.0 saved name these modules as members of this package.
for _module in (baked, geometry, moving):
    sys.modules[_module.__name__.replace("framing", "media")] = _module
