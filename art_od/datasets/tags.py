"""Tags: what is known of an image besides its objects, such as `time: night`. Names and values are text."""

from collections.abc import Iterable, Mapping, Sequence

from art_od.core.errors import unknown_name
from art_od.datasets.reading.files import folded

Tags = dict[str, str]

TRUE = "true"
FALSE = "false"
_SYNONYMS = {"yes": TRUE, "no": FALSE}
_DEEPEST = 2


def plain(text: str) -> str:
    """The form in which two spellings of a name or a value are equal."""
    own = folded(" ".join(text.split()))
    return _SYNONYMS.get(own, own)


def tags_of_fields(fields: Mapping[str, object], depth: int = 1) -> Tags:
    """Of an image's fields in JSON. A list gives a flag for each of its words, and an inner object its own fields."""
    tags: Tags = {}
    for name, value in fields.items():
        if isinstance(value, bool):
            tags[name] = TRUE if value else FALSE
        elif isinstance(value, str | int | float):
            tags[name] = str(value)
        elif isinstance(value, list):
            tags |= {word: TRUE for word in value if isinstance(word, str)}
        elif isinstance(value, dict) and depth < _DEEPEST:
            tags = tags_of_fields(value, depth + 1) | tags
    return tags


def with_flags_filled(all_tags: Sequence[Tags]) -> list[Tags]:
    """A flag that is only ever set, as annotation tools write it, is false in the other images."""
    names = {name: FALSE for tags in all_tags for name in tags}
    for tags in all_tags:
        for name, value in tags.items():
            if value != TRUE:
                names.pop(name, None)
    return [names | tags for tags in all_tags]


def in_one_spelling(all_tags: Iterable[Mapping[str, str]]) -> list[Tags]:
    """Each name and value as it is first spelled. Empty ones are left out, and the later of two equal names wins."""
    names: dict[str, str] = {}
    values: dict[tuple[str, str], str] = {}
    result = []
    for tags in all_tags:
        own: Tags = {}
        for name, value in tags.items():
            if name.strip() and value.strip():
                known = names.setdefault(plain(name), " ".join(name.split()))
                own[known] = values.setdefault((known, plain(value)), " ".join(value.split()))
        result.append(own)
    return result


def values_by_name(all_tags: Iterable[Tags]) -> dict[str, list[str]]:
    """Every value that each tag takes."""
    found: dict[str, set[str]] = {}
    for tags in all_tags:
        for name, value in tags.items():
            found.setdefault(name, set()).add(value)
    return {name: sorted(values) for name, values in found.items()}


def spelled_as(kind: str, text: str, known: Iterable[str]) -> str:
    """The one of `known` that `text` means, or an error."""
    by_plain = {plain(each): each for each in known}
    if plain(text) not in by_plain:
        raise unknown_name(kind, text, by_plain.values())
    return by_plain[plain(text)]
