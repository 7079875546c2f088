"""Which of the ledger's engines is which, and which mounts hold data."""

import pytest

from roost.backends.gateway.identities import Candidate, recognised
from roost.backends.gateway.ledger import KnownEngine
from roost.backends.gateway.mounts import new_anonymous, written_paths

KNOWN = [KnownEngine(key, key, f"id-{key}", f"host-{key}", (f"url-{key}",)) for key in "ab"]


@pytest.mark.parametrize(
    ("candidates", "keys"),
    [
        ([("", "url-b"), ("renamed", "url-a")], ["b", "a"]),
        ([("a", "moved")], ["a"]),
        ([("x", "moved", "id-a", "host-x")], ["a"]),
        ([("a", "url-a", "wiped", "host-a")], ["a"]),
        ([("a", "url-a", "other", "host-x")], [None]),
        ([("a", "url-a"), ("b", "url-b", "id-a", "host-a")], [None, "a"]),
        ([("clone", "new", "id-a", "host-x"), ("a", "url-a")], [None, "a"]),
    ],
)
def test_an_engine_is_known_by_the_surest_sign(candidates, keys):
    found = recognised([Candidate(*each) for each in candidates], KNOWN)
    assert [each and each.key for each in found] == keys


@pytest.mark.parametrize(
    ("bind", "paths"),
    [
        ("/srv//db/:/d:z", ("/srv/db",)),
        ("/etc/pihole:/d", ("/etc/pihole",)),
        ("/run/media/disk:/d", ("/run/media/disk",)),
        ("/devel:/d", ("/devel",)),
        *((text, ()) for text in ("/srv:/d:z,ro", "name:/d", "/d", "/:/h", "/run/dbus:/d")),
    ],
)
def test_a_writable_bind_is_data_unless_it_is_the_systems(bind, paths):
    assert written_paths({"Binds": [bind]}) == paths


def test_a_volume_is_anonymous_where_nothing_else_is_mounted():
    mounts = [{"Type": "volume", "Target": "/a"}, {"Type": "volume", "Source": "v", "Target": "/b"}]
    host = {"Mounts": mounts, "Binds": ["/c", "v:/d/"], "Tmpfs": {"/e": ""}}
    body = {"Volumes": {"/b": {}, "/d": {}}, "HostConfig": host}
    assert new_anonymous(body, ["/e", "/f"]) == ["/a", "/c", "/f"]
