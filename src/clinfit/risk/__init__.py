"""Clinical risk scores.

`screening`, `scores` and `simulation` hold the commands. They share the other folders.
"""

import lazy_loader

# The stub beside this file lists the names. Each is imported on first use, so a command pays only for what it runs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
