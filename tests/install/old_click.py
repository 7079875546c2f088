"""A pytest plugin that makes click 8.1's test runner give the streams as 8.2's does."""

from functools import partialmethod
from importlib.metadata import version

from click.testing import CliRunner, Result

if version("click").startswith("8.1."):
    CliRunner.__init__ = partialmethod(CliRunner.__init__, mix_stderr=False)
    Result.output = property(lambda result: result.stderr + result.stdout)
