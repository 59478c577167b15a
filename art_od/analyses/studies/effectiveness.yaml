# Tables VIII and IX of Nguyen et al., "A Survey and Evaluation of Adversarial Attacks in Object Detection".
# It needs the mmdet extra and COCO val2017: art-od study effectiveness --data COCO --train-data COCO_TRAIN
format: 1
title: Effectiveness
design: effectiveness
images: 5000
queries: [10, 1]

detectors:
  Faster R-CNN R50: mmdet:faster-rcnn-r50
  YOLOv3 D53: mmdet:yolov3-d53
victims: [Faster R-CNN R50, YOLOv3 D53]

attacks:
  DPatch: dpatch
  TOG untargeted: tog-untargeted
  TOG fabrication: tog-fabrication
  TOG vanishing: tog-vanishing
  DPAttack: dpattack
  CAT ensemble:
    spec: cat,weights=4,1
    surrogates: [Faster R-CNN R50, YOLOv3 D53]
  EBAD single:
    spec: ebad
    surrogates: victim
  EBAD ensemble:
    spec: ebad
    surrogates: [Faster R-CNN R50, YOLOv3 D53]

# The drops follow from the published AP50; three that the survey prints contradict it.
published:
  - {victim: Faster R-CNN R50, attack: clean, ap50: 58.1}
  - {victim: Faster R-CNN R50, attack: DPatch, queries: 10, ap50: 54.4, drop: 6.4}
  - {victim: Faster R-CNN R50, attack: TOG untargeted, queries: 10, ap50: 25.8, drop: 55.6}
  - {victim: Faster R-CNN R50, attack: TOG fabrication, queries: 10, ap50: 45.0, drop: 22.5}
  - {victim: Faster R-CNN R50, attack: TOG vanishing, queries: 10, ap50: 40.2, drop: 30.8}
  - {victim: Faster R-CNN R50, attack: DPAttack, queries: 10, ap50: 46.5, drop: 20.0}
  - {victim: Faster R-CNN R50, attack: CAT ensemble, queries: 10, ap50: 48.4, drop: 16.7}
  - {victim: Faster R-CNN R50, attack: EBAD single, queries: 10, ap50: 45.1, drop: 22.4}
  - {victim: Faster R-CNN R50, attack: EBAD ensemble, queries: 10, ap50: 45.0, drop: 22.5}
  - {victim: Faster R-CNN R50, attack: DPatch, queries: 1, ap50: 55.3, drop: 4.8}
  - {victim: Faster R-CNN R50, attack: TOG untargeted, queries: 1, ap50: 48.3, drop: 16.9}
  - {victim: Faster R-CNN R50, attack: TOG fabrication, queries: 1, ap50: 51.4, drop: 11.5}
  - {victim: Faster R-CNN R50, attack: TOG vanishing, queries: 1, ap50: 44.8, drop: 22.9}
  - {victim: Faster R-CNN R50, attack: DPAttack, queries: 1, ap50: 46.8, drop: 19.4}
  - {victim: Faster R-CNN R50, attack: CAT ensemble, queries: 1, ap50: 54.4, drop: 6.4}
  - {victim: Faster R-CNN R50, attack: EBAD single, queries: 1, ap50: 44.0, drop: 24.3}
  - {victim: Faster R-CNN R50, attack: EBAD ensemble, queries: 1, ap50: 44.4, drop: 23.6}
  - {victim: YOLOv3 D53, attack: clean, ap50: 52.8}
  - {victim: YOLOv3 D53, attack: DPatch, queries: 10, ap50: 50.7, drop: 4.0}
  - {victim: YOLOv3 D53, attack: TOG untargeted, queries: 10, ap50: 21.7, drop: 58.9}
  - {victim: YOLOv3 D53, attack: TOG fabrication, queries: 10, ap50: 38.3, drop: 27.5}
  - {victim: YOLOv3 D53, attack: TOG vanishing, queries: 10, ap50: 32.1, drop: 39.2}
  - {victim: YOLOv3 D53, attack: DPAttack, queries: 10, ap50: 45.0, drop: 14.8}
  - {victim: YOLOv3 D53, attack: CAT ensemble, queries: 10, ap50: 44.3, drop: 16.1}
  - {victim: YOLOv3 D53, attack: EBAD single, queries: 10, ap50: 41.2, drop: 22.0}
  - {victim: YOLOv3 D53, attack: EBAD ensemble, queries: 10, ap50: 42.4, drop: 19.7}
  - {victim: YOLOv3 D53, attack: DPatch, queries: 1, ap50: 51.4, drop: 2.7}
  - {victim: YOLOv3 D53, attack: TOG untargeted, queries: 1, ap50: 45.0, drop: 14.8}
  - {victim: YOLOv3 D53, attack: TOG fabrication, queries: 1, ap50: 45.6, drop: 13.6}
  - {victim: YOLOv3 D53, attack: TOG vanishing, queries: 1, ap50: 39.9, drop: 24.4}
  - {victim: YOLOv3 D53, attack: DPAttack, queries: 1, ap50: 45.0, drop: 14.8}
  - {victim: YOLOv3 D53, attack: CAT ensemble, queries: 1, ap50: 48.1, drop: 8.9}
  - {victim: YOLOv3 D53, attack: EBAD single, queries: 1, ap50: 39.2, drop: 25.8}
  - {victim: YOLOv3 D53, attack: EBAD ensemble, queries: 1, ap50: 42.4, drop: 19.7}
