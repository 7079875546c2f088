"""PyYAML's own parser, for where libyaml is missing, made to refuse what libyaml refuses."""

from typing import Any

import yaml


class PythonParser(yaml.BaseLoader):
    def fetch_more_tokens(self) -> Any:
        try:
            return super().fetch_more_tokens()
        except (ValueError, OverflowError):
            problem = "found an escape code or a number that is out of range"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark()) from None

    def scan_flow_scalar(self, style: str) -> Any:
        token = super().scan_flow_scalar(style)
        token.value.encode()  # Fails on half of a surrogate pair, as in "\ud800".
        return token
