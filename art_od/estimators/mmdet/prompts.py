"""Class names as the caption of GLIP or Grounding DINO."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid
from torch.nn.utils.rnn import pad_sequence

from art_od.core.errors import UsageError
from art_od.estimators.capabilities import NEVER
from art_od.estimators.mmdet.compat import applied


class Prompt:
    """The caption is the same for every image, so the language model reads it once."""

    @applied()
    def __init__(self, model: Any, class_names: Sequence[str]) -> None:
        tokenized, caption, spans, _ = model.get_tokens_and_prompts(list(class_names), True)
        length, most = int(tokenized.attention_mask.sum()), model.language_model.max_tokens
        if length > most:
            raise UsageError(
                f"{len(class_names)} class names make a prompt of {length} tokens, and this model reads {most}; "
                "name fewer with classes="
            )
        for name, ((start, end),) in zip(class_names, spans, strict=True):
            if not caption[start:end].strip():
                raise UsageError(f"the class name {name!r} has no word to prompt with; rename it with classes=")
        tokens_by_class, _ = model.get_positive_map(tokenized, spans)
        with torch.inference_mode(False), torch.no_grad():
            self._encoded: dict[str, Tensor] = model.language_model([caption])
            self._tokens = pad_sequence([torch.tensor(each) for each in tokens_by_class.values()], True, -1)

    def encoded_for(self, count: int, device: torch.device) -> dict[str, Tensor]:
        """The language model's outputs for `count` images. They are new, since the models write into them."""
        return {name: torch.cat([value.to(device)] * count) for name, value in self._encoded.items()}

    def class_logits(self, token_logits: Sequence[Tensor]) -> Tensor:
        """Each level's (N, A, tokens), as (N, all A, C): the log-odds of the mean score of each class's tokens."""
        tokens = self._tokens.to(token_logits[0].device)
        logits = torch.cat([level[..., tokens.clamp(min=0)] for level in token_logits], 1)
        present, absent = (logsigmoid(each).masked_fill(tokens < 0, NEVER).logsumexp(-1) for each in (logits, -logits))
        return present - absent
