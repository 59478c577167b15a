# The five kinds of transfer that the survey names. Transfer across images is that of the universal attack.
# It needs the mmdet extra and COCO val2017: art-od study transfer-kinds --data COCO
format: 1
title: Five kinds of transfer
design: transferability
images: 500
sample: random
train_data: rest

detectors:
  Faster R-CNN R50: mmdet:faster-rcnn-r50
  Faster R-CNN R50 at half size: mmdet:faster-rcnn-r50,size=400
  Faster R-CNN R50 on Open Images: mmdet:faster-rcnn_r50_fpn_32x2_1x_openimages
  Faster R-CNN R101: mmdet:faster-rcnn-r101
  RetinaNet R50: mmdet:retinanet-r50
victims: Faster R-CNN R50
transfer:
  resolutions: Faster R-CNN R50 at half size
  training sets: Faster R-CNN R50 on Open Images
  backbones: Faster R-CNN R101
  models: RetinaNet R50

attacks:
  TOG vanishing: tog-vanishing
  TOG universal: tog-universal,epochs=2
