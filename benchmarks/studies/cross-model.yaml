# The survey's second design, at a size for two CPU cores.
format: 1
title: Cross-model
design: cross-model
images: 24

detectors:
  Yolo-xl: darknet:models/yolo-fastest-1.1-xl.cfg
  Yolo-small: darknet:models/yolo-fastest-1.1.cfg
victims: [Yolo-xl, Yolo-small]

attacks:
  EBAD:
    spec: ebad,steps=3
    surrogates: each
