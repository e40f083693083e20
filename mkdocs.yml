site_name: cuvision
site_dir: build/site
strict: true
use_directory_urls: false  # so that the built site can be read from the disk
exclude_docs: "*.py"
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Install: index.md
  - Guides:
      - preprocessing.md
      - postprocessing.md
      - serving.md
      - deployment.md
      - porting.md
      - regions.md
      - coordinates.md
      - convolutions.md
      - training.md
      - torch.md
      - jax.md
  - Reference:
      - conventions.md
      - reference.md
      - api.md
  - Performance:
      - performance.md
      - figures.md
      - gpu.md
  - Development:
      - architecture.md
      - testing.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.superfences, {pymdownx.highlight: {noclasses: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/shared_parameters.py]
            heading_level: 3
            show_root_toc_entry: false
            show_signature_annotations: false
            show_source: false
