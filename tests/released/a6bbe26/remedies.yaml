format: 1
title: Stored remedies
design: remedies
detectors: {shapes: "python:tests.shapes:trained"}
victims: shapes
data: small
train_data: training
remedies:
  blind: {defence: blind}
  residual: {defence: colour-residual, patches: auto-patch}
  hardened: {harden: {method: free, steps: 4}, patches: auto-patch}
  absent: {defence: jpeg, patches: "transpatch,source=unicorn"}
