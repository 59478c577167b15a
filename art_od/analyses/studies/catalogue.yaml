# Every installed attack that suits the victim. Choose the detectors with --victim and --surrogate.
format: 1
title: Catalogue
design: catalogue
images: 24
train_data: rest

detectors:
  DETR: hf:facebook/detr-resnet-50
victims: DETR
