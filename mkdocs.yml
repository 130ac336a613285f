site_name: gpufacts
site_description: What an NVIDIA GPU is, what it can do, and how close your code gets.
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false
hooks: [tools/mkdocs_hook.py]
markdown_extensions:
  - toc: {permalink: true}
validation:
  links: {not_found: warn, anchors: warn, absolute_links: warn, unrecognized_links: warn}
  nav: {omitted_files: warn}
not_in_nav: project/
nav:
  - Overview: index.md
  - Guides:
      - guides/utilisation.md
      - guides/slow-step.md
      - guides/slow-kernel.md
      - guides/build-flags.md
      - guides/bad-node.md
  - GPUs: [catalog.md, pci.md, data-sources.md]
  - Traces: [trace.md, recording.md, places.md, operators.md, cuda-graphs.md]
  - Kernels: [roofline.md, profiles.md, occupancy.md]
  - Builds: [targets.md, compat.md]
  - Machines: [machines.md, check.md, kernel-logs.md, measure.md, fleet.md]
  - Reference:
      - api.md
      - glossary.md
      - stability.md
      - speed.md
      - validation.md
      - project/CHANGELOG.md
      - architecture.md
