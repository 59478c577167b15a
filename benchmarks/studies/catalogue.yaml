# Every attack on Yolo-Fastest-xl, with the longest-running ones shortened to fit two cores.
format: 1
title: Catalogue
design: catalogue
images: 24
train_data: rest

detectors:
  Yolo-xl: darknet:models/yolo-fastest-1.1-xl.cfg
  Yolo: darknet:models/yolo-fastest-1.1.cfg
victims: Yolo-xl
surrogates: Yolo

attacks:
  apricot-patch: apricot-patch,size=128,batch=1
  auto-transfer: auto-transfer,backbones=false
  cat: cat,steps=5
  osfd: osfd,steps=25,eps_step=0.00785
  person-patch: person-patch,size=64,epochs=10,images_per_step=2
  transpatch: transpatch,size=64,epochs=10,images_per_step=2
  zqa: zqa,steps=20
