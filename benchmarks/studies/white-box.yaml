# `auto` and its rivals on the first half of the COCO sample. Its constants were chosen on the second half.
format: 1
title: White-box
images: 56
queries: [10, 1]

detectors:
  Yolo-xl: darknet:models/yolo-fastest-1.1-xl.cfg
victims: Yolo-xl

attacks:
  auto: auto
  TOG: tog-untargeted
  TOG with annotations: tog-untargeted,annotations=true
  AFOG: afog
  ART PGD: art-pgd
