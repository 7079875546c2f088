"""Which token each container is owed, and which ones a lone engine might have lost as well."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tests.backends.gateway.soak.projects import BIND, SCALED
from tests.backends.gateway.soak.witness import Container, Start, Witness


class Place(NamedTuple):
    service: str
    number: int
    kind: str

    def __str__(self) -> str:
        return f"the {self.kind} storage of {self.service}-{self.number}"


def number_of(container: Container) -> int:
    """A second container of a service that is not scaled is owed the same as the first."""
    return container.number if container.service == SCALED else 1


class Tokens:
    """An excuse lasts until the next audit, since an engine may carry out a command much later."""

    def __init__(self, seen: Counter[str]) -> None:
        self._seen = seen
        self._owed: dict[Place, str] = {}
        self._excused: set[tuple[str, int | None, str]] = set()

    def excuse(self, service: str, kinds: Iterable[str], number: int | None = None) -> None:
        """With no number, for every replica."""
        self._excused.update((service, number, kind) for kind in kinds)

    def excuse_all_but(self, kept: Iterable[Container], kinds: Collection[str]) -> set[str]:
        """Returns the services that this touches."""
        replicas = {(each.service, number_of(each)) for each in kept}
        others = {place[:2] for place in self._owed} - replicas
        for service, number in others:
            self.excuse(service, kinds, number)
        return {service for service, _ in others}

    def judge(self, starts: Iterable[Start]) -> None:
        for service, container, tokens in starts:
            if not container and service == SCALED:
                self._seen["starts of an unknown replica"] += 1
                continue
            who = f"{container.name} ({container.id} on {container.engine})" if container else "one"
            for kind, token in tokens.items():
                place = Place(service, number_of(container) if container else 1, kind)
                if self._owed.get(place) == token:
                    self._seen[f"starts with data: {kind}"] += 1
                self._note(place, token, f"{who} started without its token")

    def audit(self, witness: Witness) -> None:
        """When all is mended and up."""
        present = set()
        for container in witness.containers():
            for kind, token in witness.tokens_on_disk(container):
                place = Place(container.service, number_of(container), kind)
                assert token, f"{place} is empty on {container.engine}"
                self._note(place, token, f"{container.name} on {container.engine} lost its token")
                present.add(place)
        for place in self._owed.keys() - present:
            if self._is_excused(place):
                del self._owed[place]
            else:  # A bind waits for its replica to come back.
                assert place.kind == BIND, f"no container has {place} any more"
        self._excused.clear()
        self._seen["tokens audited"] += len(present)

    def _note(self, place: Place, token: str, fault: str) -> None:
        owed = self._owed.get(place, token)
        if owed != token:
            assert self._is_excused(place), f"{fault}: {place} holds {token}, not {owed}"
            self._seen["tokens lost as on one engine"] += 1
        self._owed[place] = token

    def _is_excused(self, place: Place) -> bool:
        return not self._excused.isdisjoint({place, (place.service, None, place.kind)})
