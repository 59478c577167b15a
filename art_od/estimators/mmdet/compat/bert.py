"""GLIP and Grounding DINO were written for transformers 4. These fixes change mmdet's classes, never transformers'."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor, nn

from art_od.estimators.mmdet.variants import variant


@contextmanager
def old_import_path() -> Iterator[None]:
    """mmdet imports this function from where it used to be, and swallows the error along with GLIP's fusion layers."""
    from transformers import modeling_utils, pytorch_utils

    with patch.object(
        modeling_utils, "apply_chunking_to_forward", pytorch_utils.apply_chunking_to_forward, create=True
    ):
        yield


@contextmanager
def without_pretrained_weights() -> Iterator[None]:
    """mmdet downloads BERT's weights while it builds a model, though the detector's checkpoint then replaces them."""

    def untrained(_: str, *, config: Any, **options: Any) -> nn.Module:
        return transformers.BertModel(config, **options)

    with patch("mmdet.models.language_models.bert.HFBertModel", SimpleNamespace(from_pretrained=untrained)):
        yield


def replacements() -> list[tuple[Any, str, Any]]:
    from mmdet.models.language_models.bert import BertEncoder, BertModel
    from mmdet.models.utils.vlfuse_helper import BertAttention, BertEncoderLayer

    encode_captions, encode_tokens = BertModel.forward, BertEncoder.forward

    def with_old_tokenizer(self: Any, *args: Any, **kwargs: Any) -> Any:
        """Tokenizers have lost `batch_encode_plus`; calling them does the same."""
        tokenizer = SimpleNamespace(batch_encode_plus=self.tokenizer)
        return encode_captions(variant(self, tokenizer=tokenizer), *args, **kwargs)

    def with_old_bert(self: Any, tokens: dict[str, Any]) -> Any:
        return encode_tokens(variant(self, model=partial(_run_bert, self.model)), tokens)

    def extended_mask(_: Any, mask: Tensor, *__: Any) -> Tensor:
        """GLIP's fusion layers inherited this method, which is gone."""
        return _additive(mask[:, None, None])

    def attend(self: Any, hidden: Tensor, mask: Tensor, *_: Any, **__: Any) -> tuple[Tensor]:
        """They also inherit a `forward` that now passes arguments which mmdet's self-attention does not take."""
        return (self.output(self.self(hidden, mask)[0], hidden),)

    return [
        (BertModel, "forward", with_old_tokenizer),
        (BertEncoder, "forward", with_old_bert),
        (BertEncoderLayer, "get_extended_attention_mask", extended_mask),
        (BertAttention, "forward", attend),
    ]


def _run_bert(bert: Any, attention_mask: Tensor, output_hidden_states: bool, **inputs: Any) -> Any:
    # Grounding DINO gives a token-by-token mask, which BERT now takes only in the form that attention adds.
    mask = _additive(attention_mask[:, None]) if attention_mask.ndim == 3 else attention_mask
    # Asking transformers for the hidden states would leave hooks on the model that no worker can unpickle.
    states: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in (bert.embeddings, *bert.encoder.layer):
            hooks.enter_context(layer.register_forward_hook(lambda _, __, output: states.append(output)))
        bert(attention_mask=mask, **inputs)
    return SimpleNamespace(hidden_states=[state[0] if isinstance(state, tuple) else state for state in states])


def _additive(visible: Tensor) -> Tensor:
    return (1 - visible.float()) * torch.finfo(torch.float32).min
