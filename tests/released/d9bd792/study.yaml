format: 1
title: Stored
detectors: {shapes: "python:tests.shapes:trained"}
victims: shapes
attacks: {chance: noise, tog: tog-untargeted, patch: "dpatch,size=200"}
queries: 1
data: images
images: 1
