"""Grounding DINO: the class names form one caption, and each query scores every token of it."""

import re
from typing import Any

import torch
from torch import Tensor

from art_od.core.detections import Detections
from art_od.core.devices import sent
from art_od.core.errors import UsageError
from art_od.estimators.capabilities import NEVER
from art_od.estimators.huggingface.prompting import OpenVocabularyDetector
from art_od.estimators.huggingface.set_prediction import SetPredictionPass


class GroundingDinoPass(SetPredictionPass):
    backbone_path = "model.backbone.conv_encoder"
    cuts_gradients = True

    def arguments(self) -> dict[str, Any]:
        tokens = sent(self.detector.prompt.tensors["input_ids"], self.images.device)
        return {**super().arguments(), "input_ids": tokens.repeat(len(self.images), 1)}

    def queries(self) -> tuple[Tensor, Tensor]:
        """A phrase scores as its best token."""
        logits, boxes = super().queries()
        prompt = self.detector.prompt
        places, phrases = (sent(prompt.tensors[name], logits.device) for name in ("word_places", "word_phrases"))
        words = logits[..., places]
        best = words.new_full((*words.shape[:2], len(prompt.phrase_of_label)), NEVER)
        return prompt.by_label(best.scatter_reduce(-1, phrases.expand_as(words), words, "amax")), boxes

    def loss_weights(self) -> dict[str, float]:
        return {**super().loss_weights(), "loss_ce": 2}

    def loss(self, targets: list[Detections]) -> list[dict[str, Tensor]]:
        return super().loss(self.detector.prompt.by_phrase(targets))


class GroundingDinoDetector(OpenVocabularyDetector):
    pass_type = GroundingDinoPass
    processor_class = "GroundingDinoImageProcessor"
    bfloat16_paths = ("model.backbone.conv_encoder", "model.encoder")
    confidence = 0.25

    def encode(self, phrases: list[str]) -> dict[str, Tensor]:
        # The model ends a phrase at either mark, so one inside a name would shift every later label.
        words = [re.sub(r"[.?]", " ", phrase).lower() for phrase in phrases]
        lengths = [len(self.tokenizer.tokenize(each)) for each in words]
        if 0 in lengths:
            raise UsageError(f"the class name {phrases[lengths.index(0)]!r} has no word that Grounding DINO can read")
        tokens = self.tokenizer(". ".join(words) + ".", return_tensors="pt", verbose=False)["input_ids"]
        if tokens.shape[1] > (most := self.model.config.max_text_len):
            raise UsageError(
                f"these {len(phrases)} class names take {tokens.shape[1]} tokens, and Grounding DINO reads {most}; "
                "name fewer with classes="
            )
        word_phrases = torch.repeat_interleave(torch.tensor(lengths))
        # Before a word come the start token and one full stop for each earlier phrase.
        word_places = torch.arange(len(word_phrases)) + 1 + word_phrases
        return {"input_ids": tokens, "word_places": word_places, "word_phrases": word_phrases}
