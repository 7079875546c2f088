"""A pytest plugin that slows the engine's clock as much as emulation slows its searches."""

import time

_real = time.monotonic
time.monotonic = lambda: _real() / 30
