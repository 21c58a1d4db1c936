"""How the name of a model's column matches a table's column or a live frame's field."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable


def normalize_name(name: str) -> str:
    """Return `name` without differences of letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def match_names(names: Iterable[str], available_names: Collection[str]) -> dict[str, str]:
    """Return the spelling in `available_names` of each of `names`.

    An exact match takes precedence. Otherwise a name is left out unless exactly one available name differs from it
    in letter case or spacing alone, and that one is not itself among `names`.

    >>> match_names(["egt", "N1", "n1"], ["EGT ", "n1"])
    {'egt': 'EGT ', 'n1': 'n1'}
    """
    requested_names = dict.fromkeys(names)
    spellings = defaultdict(list)
    for available_name in available_names:
        if available_name not in requested_names:
            spellings[normalize_name(available_name)].append(available_name)
    matches = {}
    for name in requested_names:
        candidates = [name] if name in available_names else spellings[normalize_name(name)]
        if len(candidates) == 1:
            matches[name] = candidates[0]
    return matches
