"""Takes out of listed objects the labels that could be credentials.

The structs already lack commands, images, the environment and nearly all annotations.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from roost.formats.credentials import looks_like_credential
from roost.formats.kubernetes.objects import (
    Claim,
    Controller,
    NodeObject,
    Object,
    PodDisruptionBudget,
    PodObject,
    RuntimeClass,
    StorageClass,
    Volume,
)
from roost.model import keys

_Item = TypeVar("_Item", bound=Object)
# These hold names, places and hashes, and the reader needs some of them.
_SET_BY_KUBERNETES = re.compile(r"((batch|apps|statefulset|topology)\.)?kubernetes\.io/|roost/")
_SMALL_NUMBER = re.compile(r"[0-9]{1,5}")


class Redactor:
    """`withheld` gathers the keys, as rules would test them, of the labels that were taken out."""

    def __init__(self, items: Iterable[Object], keep_labels: Collection[str]) -> None:
        self.withheld: set[str] = set()
        self._asked_for = keep_labels
        rules = {msgspec.json.encode(part) for item in items for part in _rules_in(item)}
        self._spelled_out = {word for text in rules for word in _words(msgspec.json.decode(text))}
        self._verdicts: dict[tuple[str, str], str | None] = {}

    def redacted(self, item: _Item) -> _Item:
        if isinstance(item, Controller):
            spec = item.spec
            spec = replace(
                spec,
                template=spec.template and self.redacted(spec.template),
                job_template=spec.job_template and self.redacted(spec.job_template),
                volume_claim_templates=tuple(map(_unlabelled, spec.volume_claim_templates)),
            )
            return _unlabelled(replace(item, spec=spec))
        if isinstance(item, PodObject):
            return self._labelled(_with_unlabelled_claims(item), keys.LABEL)
        if isinstance(item, NodeObject):
            return self._labelled(item, keys.NODE_LABEL)
        if isinstance(item, Volume):
            return self._labelled(item, keys.LABEL)
        if type(item) is Object:
            return self._labelled(item, keys.NAMESPACE_LABEL)
        return _unlabelled(item)

    def _labelled(self, item: _Item, prefix: str) -> _Item:
        kept = {}
        for label in item.metadata.labels.items():
            if label not in self._verdicts:
                self._verdicts[label] = self._value_to_save(*label)
            if (value := self._verdicts[label]) is not None:
                kept[label[0]] = value
            if value != label[1]:
                self.withheld.add(prefix + label[0])
        return replace(item, metadata=replace(item.metadata, labels=kept))

    def _value_to_save(self, name: str, value: str) -> str | None:
        if name in self._asked_for or _SET_BY_KUBERNETES.match(name):
            return value
        if not looks_like_credential(name, value):
            return value
        if name not in self._spelled_out:
            return None
        if value in self._spelled_out or _SMALL_NUMBER.fullmatch(value):
            return value
        # A rule may ask whether the label exists, or which objects share its value.
        return f"withheld-{len(self._verdicts)}"


def _unlabelled(item: _Item) -> _Item:
    return replace(item, metadata=replace(item.metadata, labels={}))


def _with_unlabelled_claims(item: _Item) -> _Item:
    assert isinstance(item, PodObject)
    volumes = list(item.spec.volumes)
    for index, volume in enumerate(volumes):
        if source := volume.ephemeral:
            claim = _unlabelled(source.volume_claim_template)
            volumes[index] = replace(volume, ephemeral=replace(source, volume_claim_template=claim))
    return replace(item, spec=replace(item.spec, volumes=tuple(volumes))) if volumes else item


def _rules_in(item: Object | None) -> Iterator[object]:
    """The parts that test labels."""
    if isinstance(item, PodObject):
        yield item.spec.node_selector, item.spec.affinity, item.spec.topology_spread_constraints
        for volume in item.spec.volumes:
            if volume.ephemeral:
                yield from _rules_in(volume.ephemeral.volume_claim_template)
    elif isinstance(item, Controller):
        for part in item.spec.template, item.spec.job_template, *item.spec.volume_claim_templates:
            yield from _rules_in(part)
    elif isinstance(item, Claim | PodDisruptionBudget):
        yield item.spec.selector
    elif isinstance(item, Volume):
        yield item.spec.node_affinity
    elif isinstance(item, StorageClass):
        yield item.allowed_topologies
    elif isinstance(item, RuntimeClass):
        yield item.scheduling.node_selector


def _words(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _words([*value, *value.values()])
    elif isinstance(value, list):
        for part in value:
            yield from _words(part)
