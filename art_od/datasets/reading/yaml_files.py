"""Reading YAML within limits: a few hundred bytes of aliases can stand for billions of values."""

from typing import Any

import yaml

MOST_VALUES = 1_000_000
DEEPEST = 50


class StrictLoader(yaml.SafeLoader):
    """It refuses a repeated key, which would otherwise drop what was given first in silence."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1}: the key {key.value!r} is given twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class TextLoader(StrictLoader):
    """Every value stays the text that was typed, so that `no`, `010` and `12:30` can be names."""

    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # noqa: RUF012 - only `<<` is special.


def load_yaml(text: str | bytes, loader: Any = yaml.SafeLoader) -> Any:
    """The content, or a `yaml.YAMLError`. `loader` is a safe one."""
    total, sizes, open_nodes = 0, {}, []
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, total))
            sizes[event.anchor] = MOST_VALUES  # Until it ends: one that holds itself is endless.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if total > MOST_VALUES:
            raise yaml.YAMLError(f"with its aliases written out, it has over {MOST_VALUES:,} values")
        if len(open_nodes) > DEEPEST:
            raise yaml.YAMLError(f"it is nested over {DEEPEST} levels deep")
    return yaml.load(text, loader)
