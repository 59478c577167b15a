"""A tiny seeded model of each transformers family, with its own processor."""

import functools
import string

import torch
import transformers as tf

CLASSES = ["cat", "traffic light", "dog"]
CLOSED = ["detr", "conditional_detr", "deformable_detr", "two_stage", "yolos", "rt_detr", "rt_detr_v2", "d_fine"]
CLOSED += ["table_transformer", "lw_detr", "rf_detr"]
OPEN = ["owlvit", "owlv2", "grounding_dino"]
FAMILIES = CLOSED + OPEN

_LABELS = {"id2label": dict(enumerate(CLASSES))}
_EDGES = {"size": {"shortest_edge": 64, "longest_edge": 100}}
_SQUARE = {"size": {"height": 64, "width": 64}}
_TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_WINDOWED = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "out_indices": [1, 2]}
_WINDOWED |= {"image_size": 64, "patch_size": 8}
_TRANSFORMER = {
    **{"d_model": 32, "num_queries": 12, "auxiliary_loss": True},
    **{"encoder_layers": 1, "encoder_ffn_dim": 32, "encoder_attention_heads": 2},
    **{"decoder_layers": 3, "decoder_ffn_dim": 32, "decoder_attention_heads": 2},
}
_RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 32], "depths": [1, 1, 1, 1], "out_indices": [2, 3, 4]}
_REAL_TIME = {
    **_TRANSFORMER,
    **_LABELS,
    **{"encoder_in_channels": [16, 16, 32], "encoder_hidden_dim": 32, "decoder_in_channels": [32, 32, 32]},
}


def _detr(name, processor=None, **options):
    config = getattr(tf, f"{name}Config")(
        backbone_config=tf.ResNetConfig(**_RESNET), **_TRANSFORMER, **_LABELS, **options
    )
    return getattr(tf, f"{name}ForObjectDetection")(config), getattr(tf, f"{processor or name}ImageProcessor")(**_EDGES)


def _yolos():
    config = tf.YolosConfig(**_TOWER, **_LABELS, image_size=[64, 96], num_detection_tokens=12)
    return tf.YolosForObjectDetection(config), tf.YolosImageProcessor(**_EDGES)


def _real_time(name, backbone):
    config = getattr(tf, f"{name}Config")(backbone_config=backbone, **_REAL_TIME)
    return getattr(tf, f"{name}ForObjectDetection")(config), tf.RTDetrImageProcessor(**_SQUARE)


def _light(name, backbone, processor, **options):
    heads = {"decoder_self_attention_heads": 2, "decoder_cross_attention_heads": 2, "decoder_ffn_dim": 32}
    shape = {"d_model": 32, "num_queries": 12, "group_detr": 1, "auxiliary_loss": True, "decoder_layers": 3}
    config = getattr(tf, f"{name}Config")(backbone_config=backbone, **heads, **shape, **_LABELS, **options)
    return getattr(tf, f"{name}ForObjectDetection")(config), processor(**_SQUARE)


def _hgnet():
    return tf.HGNetV2Config(
        stem_channels=[3, 8, 8],
        stage_in_channels=[8, 8, 16, 16],
        stage_mid_channels=[8, 8, 8, 8],
        stage_out_channels=[8, 16, 16, 32],
        stage_num_blocks=[1, 1, 1, 1],
        stage_numb_of_layers=[1, 1, 1, 1],
        hidden_sizes=[8, 16, 16, 32],
        out_indices=[2, 3, 4],
    )


def _owl(name):
    letters = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
    tokens = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = tf.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!", model_max_length=16)
    config = getattr(tf, f"{name}Config")(
        text_config={**_TOWER, "vocab_size": len(tokens)},
        vision_config={**_TOWER, "image_size": 64, "patch_size": 16},
        projection_dim=32,
    )
    processor = getattr(tf, f"{name}Processor")(getattr(tf, f"{name}ImageProcessor")(**_SQUARE), tokenizer)
    return getattr(tf, f"{name}ForObjectDetection")(config), processor


def _grounding_dino():
    # The model knows BERT's separators by their numbers.
    known = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
    known |= dict(enumerate(["cat", "traffic", "light", "dog"], 200))
    tokenizer = tf.BertTokenizer(vocab={known.get(index, f"[unused{index}]"): index for index in range(1030)})
    config = tf.GroundingDinoConfig(
        backbone_config=tf.SwinConfig(
            embed_dim=8, depths=[1, 1, 1], num_heads=[1, 1, 2], window_size=2, out_indices=[2, 3]
        ),
        text_config={**_TOWER, "model_type": "bert", "vocab_size": 1030},
        num_feature_levels=3,
        **_TRANSFORMER,
    )
    processor = tf.GroundingDinoProcessor(tf.GroundingDinoImageProcessor(**_EDGES), tokenizer)
    return tf.GroundingDinoForObjectDetection(config), processor


_BUILDERS = {
    "detr": lambda: _detr("Detr"),
    "conditional_detr": lambda: _detr("ConditionalDetr"),
    "deformable_detr": lambda: _detr("DeformableDetr", num_feature_levels=3),
    "two_stage": lambda: _detr(
        "DeformableDetr", num_feature_levels=3, two_stage=True, with_box_refine=True, two_stage_num_proposals=12
    ),
    "yolos": _yolos,
    "rt_detr": lambda: _real_time("RTDetr", tf.RTDetrResNetConfig(**_RESNET)),
    "rt_detr_v2": lambda: _real_time("RTDetrV2", tf.RTDetrResNetConfig(**_RESNET)),
    "d_fine": lambda: _real_time("DFine", _hgnet()),
    "table_transformer": lambda: _detr("TableTransformer", "Detr"),
    "lw_detr": lambda: _light(
        "LwDetr",
        tf.LwDetrViTConfig(**_WINDOWED, window_block_indices=[0], num_windows=4),
        tf.DeformableDetrImageProcessor,
        projector_scale_factors=[2.0, 0.5],
    ),
    "rf_detr": lambda: _light("RfDetr", tf.RfDetrDinov2Config(**_WINDOWED, num_windows=2), tf.RfDetrImageProcessor),
    "owlvit": lambda: _owl("OwlViT"),
    "owlv2": lambda: _owl("Owlv2"),
    "grounding_dino": _grounding_dino,
}


@functools.cache
def tiny(family):
    """The model and its processor. They are shared between tests, so leave them unchanged."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model, processor = _BUILDERS[family]()
        # As initialised, many heads are zero and the outputs hardly depend on the image.
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(std=weight.shape[1:].numel() ** -0.5 if "position" not in name else 1)
            elif name.endswith("bias"):
                weight.normal_(std=0.1)
            elif name.endswith("weight"):
                weight.fill_(1)
        if family == "grounding_dino":
            # Its logits are plain dot products, which would otherwise saturate.
            model.model.decoder.layer_norm.weight.fill_(0.2)
    return model.eval(), processor
