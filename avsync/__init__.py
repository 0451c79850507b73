"""Load video clips with exactly the audio that belongs to them."""

import lazy_loader

__version__ = "0.3.0"

# The exports are listed in __init__.pyi. Each is imported on first use, so that commands and
# audits start without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("open")  # or `from avsync import *` would hide the built-in
