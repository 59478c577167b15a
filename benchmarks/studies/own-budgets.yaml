# Attacks that are no better than noise in the catalogue, fitted on the victim, as in their papers, or unbounded.
format: 1
title: Own budgets
images: 24
train_data: rest

detectors:
  Yolo-xl: darknet:models/yolo-fastest-1.1-xl.cfg
victims: Yolo-xl

attacks:
  person-patch: person-patch,size=64,images_per_step=4,total_variation=0.5
  evaporate: evaporate,preset=paper,max_iter=50,particles=4
  transpatch: transpatch,size=64,images_per_step=4,total_variation=0.5
