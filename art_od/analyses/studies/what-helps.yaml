# Each defence and hardening by itself, under attacks that know it. Choose the detector with --victim.
format: 1
title: What helps
design: remedies
images: 56
train_data: rest

detectors:
  DETR: hf:facebook/detr-resnet-50
victims: DETR

remedies:
  free: {harden: {method: free, keep: 90}}
  both: {harden: {method: both, rms: 1, distil: true, steps: 300, batch: 2, learning_rate: 0.001}}
  robustdet: {harden: {method: robustdet, distil: true}}
  jpeg: {defence: jpeg}
  spatial-smoothing: {defence: spatial-smoothing}
  feature-squeezing: {defence: feature-squeezing}
  median-smoothing: {defence: "median-smoothing,sigma=0.03,samples=9,gradient_samples=2"}

  jedi: {defence: jedi, patches: &on-objects [auto-patch, invisibility-patch]}
  information-distribution: {defence: information-distribution, patches: *on-objects}
  sac: {defence: sac, patches: *on-objects}
  feature-energy: {defence: feature-energy, patches: *on-objects}
  colour-residual: {defence: colour-residual, patches: *on-objects}
  context: {harden: {method: context, distil: true}, patches: "auto-patch,place=corner"}
  object-seeker: {defence: "object-seeker,num_lines=1", patches: "auto-patch,place=corner"}
