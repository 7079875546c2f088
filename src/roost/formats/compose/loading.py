"""From Compose files to one tree: versions, `include`, `extends`, and merging in order."""

import os
from collections.abc import Sequence

from msgspec import Struct

from roost.formats.compose.allowance import SizeAllowance, size_of
from roost.formats.compose.dotenv import with_env_files
from roost.formats.compose.interpolation import Variables
from roost.formats.compose.merging import clear, merge
from roost.formats.compose.paths import anchor_paths
from roost.formats.compose.schema import SECTIONS, check_top_level, is_version_1
from roost.formats.compose.tree import Item, Layer, build_layer
from roost.formats.compose.values import Values
from roost.formats.sources import Source, near_file, read_text
from roost.formats.suggest import did_you_mean
from roost.formats.yaml_builder import parse_yaml
from roost.formats.yaml_tree import Dialect, YamlMap
from roost.model import NOWHERE, InputError, Origin

_MAX_CHAIN = 50
_MAX_INCLUDES = 2000  # Files that each include the next one twice would never finish.
_MAX_DOCUMENTS = 5000  # Each is merged over all before it.


class _Scope(Struct, frozen=True):
    """What one project's files share. An included project has its own."""

    directory: str
    variables: Variables
    including: tuple[str, ...]
    base_files: dict[str, Layer] = {}
    """Those that `extends` has named, by path."""


def default_env_file(directory: str) -> list[str]:
    path = os.path.join(directory, ".env")
    return [path] if os.path.isfile(path) else []


def parse_compose(source: Source) -> list[YamlMap]:
    documents = []
    for document in parse_yaml(source.text, source.file, Dialect.COMPOSE):
        if not isinstance(document, YamlMap):
            raise InputError(
                Origin("", source.file, getattr(document, "line", 1)),
                "a Compose file is a mapping, with the services under `services:`",
            )
        documents.append(document)
    return documents


class Loader:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._parsed: dict[str, list[YamlMap]] = {}
        self._includes = 0
        self._layers = 0
        self._allowance = SizeAllowance()

    def load(self, documents: Sequence[YamlMap], directory: str, variables: Variables) -> Item:
        return self._project(documents, _Scope(directory, variables, ()))

    def _project(self, documents: Sequence[YamlMap], scope: _Scope) -> Item:
        root = Item({}, documents[0].origin() if documents else NOWHERE)
        for document in documents:
            layer = self._with_includes(self._layer(document, scope), document.file, scope)
            services = layer.root.at("services")
            over = layer.root
            if services.given:
                extended = {
                    name: self._extended(name, layer, scope.directory, scope, ())
                    for name in services.mapping
                }
                over = over.with_key("services", services.holding(extended))
            root = merge(clear(root, layer.cleared, self._values.warnings), over)
        return root

    def _layer(self, document: YamlMap, scope: _Scope) -> Layer:
        self._layers += 1
        if self._layers > _MAX_DOCUMENTS:
            problem = f"a project can have at most {_MAX_DOCUMENTS:,} YAML documents"
            raise InputError(document.origin(), problem)
        if is_version_1(document):
            return build_layer(document, scope.variables, self._allowance, under=("services",))
        layer = build_layer(document, scope.variables, self._allowance)
        check_top_level(layer.root)
        return layer

    def _path(self, item: Item, directory: str) -> str:
        path = os.path.join(directory, os.path.expanduser(self._values.text(item)))
        if not os.path.isfile(path):
            with self._values.using(item):
                where = directory or "the current folder"
                hint = "" if item.template else near_file(path)
                problem = f"there is no file `{item.written}`, looking from {where}"
                raise item.error(f"{problem}.{hint}" if hint else problem)
        return os.path.normpath(path)

    def _documents(self, path: str) -> list[YamlMap]:
        if path not in self._parsed:
            self._parsed[path] = parse_compose(Source(path, read_text(path)))
        return self._parsed[path]

    def _with_includes(self, layer: Layer, file: str, scope: _Scope) -> Layer:
        if "include" not in layer.root.mapping:
            return layer
        included = Item({}, layer.root.origin)
        for entry in layer.root.at("include").sequence:
            included = merge(included, self._included(entry, file, scope))
        included = clear(included, layer.cleared, self._values.warnings)
        return Layer(merge(included, layer.root.without("include")), layer.cleared)

    def _included(self, entry: Item, file: str, scope: _Scope) -> Item:
        if not isinstance(entry.value, dict):
            entry = Item({"path": entry}, entry.origin)
        paths = [self._path(item, scope.directory) for item in entry.at("path").one_or_more]
        if not paths:
            raise entry.error("this `include` has no `path`")
        including = (*scope.including, os.path.realpath(file))
        if any(os.path.realpath(path) in including for path in paths):
            raise entry.error("this `include` leads back to a file that includes it")
        self._includes += 1
        if len(including) > _MAX_CHAIN or self._includes > _MAX_INCLUDES:
            raise entry.error(
                f"`include` may go {_MAX_CHAIN} deep and take in {_MAX_INCLUDES:,} files, no more"
            )
        directory = os.path.dirname(paths[0])
        if chosen := self._values.text(entry.at("project_directory")):
            directory = os.path.join(scope.directory, chosen)
        env_files = [self._path(item, scope.directory) for item in entry.at("env_file").one_or_more]
        variables = with_env_files(scope.variables, env_files or default_env_file(directory))
        documents = [document for path in paths for document in self._documents(path)]
        root = self._project(documents, _Scope(directory, variables, including))
        sections = {key: item for key, item in root.mapping.items() if key in SECTIONS}
        return anchor_paths(root.holding(sections), directory)

    def _extended(
        self, name: str, layer: Layer, directory: str, scope: _Scope, chain: tuple[str, ...]
    ) -> Item:
        """The service laid over what it extends. `directory` is where its file's paths start."""
        service = layer.root.at("services", name)
        extends = service.at("extends")
        if not extends.given:
            return service
        link = f"{os.path.realpath(extends.origin.file or '')}:{name}"
        if link in chain:
            raise extends.error(f"`extends` goes round in a circle, back to {name}")
        if len(chain) > _MAX_CHAIN:
            raise extends.error(f"`extends` is chained more than {_MAX_CHAIN} deep")
        target = extends.at("service") if isinstance(extends.value, dict) else extends
        base_name = self._values.text(target)
        if not base_name:
            raise extends.error("`extends` needs the name of a `service`")
        base_layer, base_directory, where = layer, directory, "this file"
        if target is not extends and extends.at("file").given:
            where = self._path(extends.at("file"), directory)
            base_layer, base_directory = self._base_file(where, scope), os.path.dirname(where)
        known = base_layer.root.at("services").mapping
        if base_name not in known:
            raise target.error(
                f"{name} extends `{target.written}`, but {where} has no such service."
                f"{did_you_mean(base_name, known.keys() - {name})}"
            )
        base = self._extended(base_name, base_layer, base_directory, scope, (*chain, link))
        if not chain:
            self._allowance.spend(size_of(base.plain(), {}), extends.origin)
        path = ("services", name)
        cleared = [(p[2:], origin) for p, origin in layer.cleared if p[:2] == path and p[2:]]
        merged = merge(clear(base, cleared, self._values.warnings), service, path)
        return Item(merged.without("extends").value, service.origin)

    def _base_file(self, path: str, scope: _Scope) -> Layer:
        if path in scope.base_files:
            return scope.base_files[path]
        layers = [self._layer(document, scope) for document in self._documents(path)]
        root = Item({}, Origin("", path, 1))
        for layer in layers:
            root = merge(root, layer.root)
        cleared = tuple(entry for layer in layers for entry in layer.cleared)
        scope.base_files[path] = Layer(anchor_paths(root, os.path.dirname(path)), cleared)
        return scope.base_files[path]
