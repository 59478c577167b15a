# Table XI of Nguyen et al., "A Survey and Evaluation of Adversarial Attacks in Object Detection".
# It needs the mmdet extra and COCO val2017: art-od study transferability --data COCO
format: 1
title: Transferability
design: transferability
images: 5000

detectors:
  Faster R-CNN R50: mmdet:faster-rcnn-r50
  Faster R-CNN R101: mmdet:faster-rcnn-r101
  Faster R-CNN X101: mmdet:faster-rcnn-x101
  YOLOv3 D53: mmdet:yolov3-d53
  YOLOv3 MobileNetV2: mmdet:yolov3-mobilenetv2
  RetinaNet R50: mmdet:retinanet-r50
  RetinaNet R101: mmdet:retinanet-r101
  Libra R-CNN R50: mmdet:libra-rcnn-r50
  FCOS R50: mmdet:fcos-r50
  FCOS R101: mmdet:fcos-r101
  FCOS X101: mmdet:fcos-x101
  DETR R50: mmdet:detr-r50
  RTMDet tiny: mmdet:rtmdet-tiny
  RTMDet M: mmdet:rtmdet-m
  RTMDet L: mmdet:rtmdet-l
  RTMDet X: mmdet:rtmdet-x
  GLIP Swin-T (A): mmdet:glip-t-a
  GLIP Swin-T (B): mmdet:glip-t-b
  GLIP Swin-T (C): mmdet:glip-t-c
  GLIP Swin-T: mmdet:glip-t
  GLIP Swin-L: mmdet:glip-l
  Grounding DINO Swin-T: mmdet:grounding-dino-t
  Grounding DINO Swin-B: mmdet:grounding-dino-b
  SSD: mmdet:ssd300
victims: RetinaNet R50
score_on:
  - Faster R-CNN R50
  - Faster R-CNN R101
  - Faster R-CNN X101
  - YOLOv3 D53
  - YOLOv3 MobileNetV2
  - RetinaNet R50
  - RetinaNet R101
  - Libra R-CNN R50
  - FCOS R50
  - FCOS R101
  - FCOS X101
  - DETR R50
  - RTMDet tiny
  - RTMDet M
  - RTMDet L
  - RTMDet X
  - GLIP Swin-T (A)
  - GLIP Swin-T (B)
  - GLIP Swin-T (C)
  - GLIP Swin-T
  - GLIP Swin-L
  - Grounding DINO Swin-T
  - Grounding DINO Swin-B

attacks:
  EBAD, 2 surrogates:
    spec: ebad
    surrogates: [Faster R-CNN R50, YOLOv3 D53]
  EBAD, 4 surrogates:
    spec: ebad
    surrogates: [Faster R-CNN R50, YOLOv3 D53, FCOS R50, SSD]
  EBAD with GLIP:
    spec: ebad
    surrogates: [YOLOv3 D53, GLIP Swin-T]
  Noise: noise

# Part of the published table.
published:
  - {victim: Faster R-CNN R101, attack: "EBAD, 4 surrogates", drop: 23.3}
  - {victim: Libra R-CNN R50, attack: "EBAD, 4 surrogates", drop: 27.6}
  - {victim: DETR R50, attack: "EBAD, 4 surrogates", drop: 25.5}
  - {victim: RTMDet L, attack: "EBAD, 4 surrogates", drop: 9.9}
  - {victim: GLIP Swin-L, attack: "EBAD, 4 surrogates", drop: 6.3}
  - {victim: Grounding DINO Swin-B, attack: "EBAD, 4 surrogates", drop: 6.1}
