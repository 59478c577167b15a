# The survey's second design, at a size for two CPU cores.
format: 1
title: Cross-model
design: cross-model
images: 24
queries: 1

detectors:
  Yolo-xl: darknet:models/yolo-fastest-1.1-xl.cfg
  Yolo-small: darknet:models/yolo-fastest-1.1.cfg
  DETR: hf:facebook/detr-resnet-50
victims: [Yolo-xl, Yolo-small, DETR]

attacks:
  EBAD:
    spec: ebad,steps=2
    surrogates: each
