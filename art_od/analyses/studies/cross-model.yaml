# Table X of Nguyen et al., "A Survey and Evaluation of Adversarial Attacks in Object Detection".
# It needs the mmdet extra and COCO val2017: art-od study cross-model --data COCO
format: 1
title: Cross-model
design: cross-model
images: 500
sample: random

detectors:
  Faster R-CNN R50: mmdet:faster-rcnn-r50
  YOLOv3 D53: mmdet:yolov3-d53
  YOLOv3 MobileNetV2: mmdet:yolov3-mobilenetv2
  RetinaNet R50: mmdet:retinanet-r50
  FCOS R50: mmdet:fcos-r50
  DETR R50: mmdet:detr-r50
  GLIP Swin-T: mmdet:glip-t
victims:
  - Faster R-CNN R50
  - YOLOv3 D53
  - YOLOv3 MobileNetV2
  - RetinaNet R50
  - FCOS R50
  - DETR R50
  - GLIP Swin-T

attacks:
  EBAD:
    spec: ebad
    surrogates: each

published:
  - {victim: Faster R-CNN R50, attack: white-box, drop: 17.4}
  - {victim: Faster R-CNN R50, attack: black-box, drop: 10.0}
  - {victim: YOLOv3 D53, attack: white-box, drop: 22.8}
  - {victim: YOLOv3 D53, attack: black-box, drop: 5.1}
  - {victim: YOLOv3 MobileNetV2, attack: white-box, drop: 43.4}
  - {victim: YOLOv3 MobileNetV2, attack: black-box, drop: 4.4}
  - {victim: RetinaNet R50, attack: white-box, drop: 27.4}
  - {victim: RetinaNet R50, attack: black-box, drop: 11.1}
  - {victim: FCOS R50, attack: white-box, drop: 18.3}
  - {victim: FCOS R50, attack: black-box, drop: 6.6}
  - {victim: DETR R50, attack: white-box, drop: 8.0}
  - {victim: DETR R50, attack: black-box, drop: 7.9}
  - {victim: GLIP Swin-T, attack: white-box, drop: 14.9}
  - {victim: GLIP Swin-T, attack: black-box, drop: 4.6}
