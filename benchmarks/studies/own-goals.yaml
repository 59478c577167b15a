# The universal and targeted attacks with their defaults, on one half of the images and fitted on the other.
format: 1
title: Own goals
images: 56
train_data: rest

detectors:
  Yolo-xl: darknet:models/yolo-fastest-1.1-xl.cfg
  Yolo: darknet:models/yolo-fastest-1.1.cfg
victims: Yolo-xl
score_on: Yolo

attacks:
  noise: noise
  sign-noise: sign-noise
  auto-targeted: auto-targeted
  tog-universal: {spec: tog-universal, surrogates: Yolo}
  auto-universal: {spec: auto-universal, surrogates: Yolo}
  u-dos: {spec: u-dos, surrogates: Yolo}
  phantom-sponges: phantom-sponges
  tog-universal, the paper's form: {spec: "tog-universal,tile=0,epochs=10", surrogates: Yolo}
  ebad, white-box: {spec: "ebad,steps=2", surrogates: victim}
