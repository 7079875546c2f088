"""Images: the engines hold their own, and clients see one for each tag."""

from roost.backends.gateway.images.bases import (
    note_bases as note_bases,
    restore_bases as restore_bases,
    supply_bases as supply_bases,
)
from roost.backends.gateway.images.choosing import (
    built_for as built_for,
    locate_for as locate_for,
    rules_for as rules_for,
    wanted_on as wanted_on,
)
from roost.backends.gateway.images.contents import (
    aliases as aliases,
    copy_on as copy_on,
    is_same as is_same,
    known_of as known_of,
    learn as learn,
    study as study,
    variants as variants,
)
from roost.backends.gateway.images.copying import align as align, bring as bring, provide as provide
from roost.backends.gateway.images.finding import (
    Holding as Holding,
    full_name as full_name,
    holdings as holdings,
    home as home,
    locate as locate,
)
from roost.backends.gateway.images.merging import (
    merged_list as merged_list,
    shown_id as shown_id,
    with_all_names as with_all_names,
)
from roost.backends.gateway.images.platforms import platform_of as platform_of
from roost.backends.gateway.images.pulling import Pull as Pull
from roost.backends.gateway.images.stored import (
    CONTAINERD_STORE as CONTAINERD_STORE,
    has_containerd_store as has_containerd_store,
    index_of as index_of,
    names_in as names_in,
    tags_on as tags_on,
)
