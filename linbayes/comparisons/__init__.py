"""Whether a fit is right: independent checks of modes and posteriors, and the ranking of models."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
