"""A pytest plugin that makes click 8.1's test runner give the streams as 8.2's does."""

from functools import partialmethod
from importlib.metadata import version

from click import testing
from click.testing import CliRunner, Result

if version("click").startswith("8.1."):
    CliRunner.__init__ = partialmethod(CliRunner.__init__, mix_stderr=False)
    Result.output = property(lambda result: result.stderr + result.stdout)
    # It never flushes standard error, as the end of a real process would.
    stream = testing._NamedTextIOWrapper
    stream.__init__ = partialmethod(stream.__init__, write_through=True)
