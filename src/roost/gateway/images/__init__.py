"""Images: the engines hold their own, and clients see one for each tag."""

from roost.gateway.images.copying import align, bring, provide
from roost.gateway.images.finding import (
    Holding,
    full_name,
    holdings,
    home,
    index_of,
    locate,
    names_in,
    platform_of,
    rules_for,
    tags_on,
    wanted_on,
)
from roost.gateway.images.pulling import Pull

__all__ = [
    "Holding",
    "Pull",
    "align",
    "bring",
    "full_name",
    "holdings",
    "home",
    "index_of",
    "locate",
    "names_in",
    "platform_of",
    "provide",
    "rules_for",
    "tags_on",
    "wanted_on",
]
