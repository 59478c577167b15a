# The survey's third design, at a size for two CPU cores.
format: 1
title: Transferability
design: transferability
images: 24

detectors:
  Yolo-xl: darknet:models/yolo-fastest-1.1-xl.cfg
  Yolo-small: darknet:models/yolo-fastest-1.1.cfg
  DETR: hf:facebook/detr-resnet-50
  OWL-ViT: hf:google/owlvit-base-patch32
victims: Yolo-xl
score_on: [Yolo-small, DETR, OWL-ViT]

attacks:
  EBAD ensemble:
    spec: ebad
    surrogates: [Yolo-xl, Yolo-small]
  TOG: tog-untargeted
  Noise: noise
