"""Reading YAML within limits: a few hundred bytes of aliases can stand for billions of values."""

from typing import Any

import yaml

MOST_VALUES = 1_000_000
DEEPEST = 50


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
