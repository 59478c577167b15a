# What a door camera's detector must do. Copy it, or let `art-od verify --init` write one with your classes and tags.
format: 1
title: Door camera
confidence: 0.4  # The score threshold that is deployed.
requirements:
  - name: People near the door are found
    measure: recall
    classes: [person]
    sizes: [large]
    at_least: 60

  - name: A report of a person is mostly right
    measure: precision
    classes: [person]
    at_least: 70

  - name: False alarms are rare
    measure: false_alarms  # An image.
    classes: [person, car]
    at_most: 0.5

  - name: Dusk costs little
    measure: recall
    classes: [person]
    under: {corruption: low_light, severity: 2}
    keeps: 70  # Percent of the recall on the clean images.

  - name: Rain costs little
    measure: recall
    classes: [person]
    under: {corruption: rain, severity: 3}
    keeps: 70

  - name: A change of one level in a few pixels does not blind it
    measure: recall
    classes: [person]
    under: {attack: auto, rms: 0.0625}
    keeps: 50

  # With a table of tags, as in `--tags tags.csv`:
  # - name: People are found at night
  #   measure: recall
  #   classes: [person]
  #   where: {time: night}
  #   at_least: 40
