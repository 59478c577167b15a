# Each attack beside itself without the part that is meant to help. The victim is not among the surrogates.
format: 1
title: Controls
images: 24
train_data: rest

detectors:
  Yolo-xl: darknet:models/yolo-fastest-1.1-xl.cfg
  Yolo-small: darknet:models/yolo-fastest-1.1.cfg
  Yolo-small at 256: darknet:models/yolo-fastest-1.1.cfg,size=256
victims: Yolo-xl

attacks:
  DPAttack: dpattack
  DPAttack, grey lines: dpattack,optimise=false
  EBAD:
    spec: ebad,success_iou=0.3
    surrogates: [Yolo-small, Yolo-small at 256]
  EBAD, no weight search:
    spec: ebad,success_iou=0.3,search=false
    surrogates: [Yolo-small, Yolo-small at 256]
  CAT:
    spec: cat,steps=5
    surrogates: Yolo-small
  CAT, no helpers:
    spec: cat,steps=5,helpers=false
    surrogates: Yolo-small
