format: 1
title: Stored transfer
design: transferability
detectors: {shapes: "python:tests.shapes:trained", shaken: "python:tests.released.write:shaken"}
victims: shapes
transfer: {models: shaken}
attacks: {chance: noise, tog: tog-untargeted}
data: small
images: 2
published: [{victim: shaken, attack: tog, drop: 12.5}]
