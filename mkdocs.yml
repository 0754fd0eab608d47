# `make docs` builds the manual into build/manual. Paths in `nav` start at the repository's root.
site_name: tfext
site_dir: build/manual
use_directory_urls: false
strict: true
hooks: [.ci/manual.py]
theme: {name: readthedocs, highlightjs: false}
extra_css: [docs/manual.css]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

markdown_extensions:
  - attr_list
  - toc: {permalink: true}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [".ci/manual.py:AsInHelp"]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false  # A method may describe those that it passes on to Keras.
            docstring_section_style: list
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - tfext: README.md
  - Models:
      - docs/fit.md
      - docs/models.md
      - docs/recommenders.md
      - docs/predict.md
      - docs/evaluate.md
      - docs/retraining.md
      - docs/serving.md
  - Columns:
      - docs/columns.md
      - docs/infer.md
      - docs/adapt.md
      - docs/layers.md
      - docs/custom-columns.md
  - Data:
      - docs/data.md
      - docs/formats.md
      - docs/interleave.md
  - Training:
      - docs/optimizers.md
      - docs/kernels.md
      - docs/workers.md
      - docs/config.md
  - Old programs:
      - docs/old-programs.md
      - docs/estimator.md
      - docs/migration.md
  - About:
      - docs/performance.md
      - docs/architecture.md
      - CHANGELOG.md
