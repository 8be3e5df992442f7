site_name: hmp-jax
site_dir: build/site
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Guides: [guide-capture.md, guide-video.md, guide-papers.md, guide-idea.md, glossary.md]
  - Your own motion: [forecasting.md, live.md, formats.md, pictures.md, model-card.md]
  - Research: [data.md, protocols.md, models.md, configs.md, extending.md, accelerators.md]
  - Measurements: [results.md, claims.md, performance.md]
  - Reference: [api.md, keys.md, architecture.md]
