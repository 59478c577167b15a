# The survey's second design, at a size for two CPU cores: one query, after one step on the surrogate.
format: 1
title: Cross-model
design: cross-model
images: 24
queries: 1

detectors:
  Yolo-xl: darknet:models/yolo-fastest-1.1-xl.cfg
  Yolo-small: darknet:models/yolo-fastest-1.1.cfg
  OWL-ViT: hf:google/owlvit-base-patch32
victims: [Yolo-xl, Yolo-small, OWL-ViT]

attacks:
  EBAD:
    spec: ebad,steps=1
    surrogates: each
