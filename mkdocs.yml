site_name: art-od
site_description: How robust is your object detector?
use_directory_urls: false  # So that the site can be read from a folder, without a server.
hooks: [docs/build.py]
exclude_docs: "*.py"
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
theme:
  name: readthedocs
  highlightjs: false  # It would come from another host.
markdown_extensions: [toc: {permalink: true}]

nav:
  - index.md
  - tutorial.md
  - leaderboard.md
  - Guides:
      - requirements.md
      - reading.md
      - slices.md
      - corruptions.md
      - audit.md
      - ranking.md
      - hardening.md
      - defences.md
      - patches.md
      - studies.md
      - detectors.md
      - backends/exported.md
      - backends/transformers.md
      - backends/torchvision.md
      - backends/mmdet.md
      - backends/own-model.md
      - backends/endpoints.md
      - data.md
      - video.md
      - maite.md
      - devices.md
      - ray.md
  - Reference:
      - commands.md
      - python.md
      - protocol.md
      - attacks.md
      - auto.md
      - taxonomy.md
      - results.md
      - trust.md
      - measurements.md
      - changelog.md
  - Developing:
      - contributing.md
      - architecture.md
