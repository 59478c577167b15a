# The survey's first design, at a size for two CPU cores. docs/measurements.md says how to run it.
format: 1
title: Effectiveness
design: effectiveness
images: 24
train_data: rest
queries: [10, 1]

detectors:
  Yolo-xl: darknet:models/yolo-fastest-1.1-xl.cfg
  Yolo-small: darknet:models/yolo-fastest-1.1.cfg
victims: Yolo-xl

attacks:
  DPatch: dpatch
  TOG untargeted: tog-untargeted
  TOG fabrication: tog-fabrication
  TOG vanishing: tog-vanishing
  DPAttack: dpattack
  CAT ensemble:
    spec: cat,steps=5
    surrogates: [Yolo-xl, Yolo-small]
  EBAD single:
    spec: ebad
    surrogates: victim
  EBAD ensemble:
    spec: ebad
    surrogates: [Yolo-xl, Yolo-small]
