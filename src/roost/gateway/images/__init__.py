"""Images: the engines hold their own, and clients see one for each tag."""

from roost.gateway.images.bases import note_bases, restore_bases, supply_bases
from roost.gateway.images.choosing import built_for, locate_for, rules_for, wanted_on
from roost.gateway.images.contents import (
    aliases,
    copy_on,
    is_same,
    known_of,
    learn,
    study,
    variants,
)
from roost.gateway.images.copying import align, bring, provide
from roost.gateway.images.finding import Holding, full_name, holdings, home, locate
from roost.gateway.images.merging import merged_list, shown_id, with_all_names
from roost.gateway.images.platforms import platform_of
from roost.gateway.images.pulling import Pull
from roost.gateway.images.stock import (
    CONTAINERD_STORE,
    has_containerd_store,
    index_of,
    names_in,
    tags_on,
)

__all__ = [
    "CONTAINERD_STORE",
    "Holding",
    "Pull",
    "aliases",
    "align",
    "bring",
    "built_for",
    "copy_on",
    "full_name",
    "has_containerd_store",
    "holdings",
    "home",
    "index_of",
    "is_same",
    "known_of",
    "learn",
    "locate",
    "locate_for",
    "merged_list",
    "names_in",
    "note_bases",
    "platform_of",
    "provide",
    "restore_bases",
    "rules_for",
    "shown_id",
    "study",
    "supply_bases",
    "tags_on",
    "variants",
    "wanted_on",
    "with_all_names",
]
