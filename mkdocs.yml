site_name: avsync
site_description: Load video clips with exactly the audio that belongs to them.
theme:
  name: readthedocs
  highlightjs: false
strict: true
validation:
  omitted_files: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - Loading:
      - api.md
      - time-model.md
      - pictures.md
      - tracks.md
      - follow.md
      - errors.md
  - Corpora:
      - manifests.md
      - storage.md
      - curate.md
      - check.md
      - lipsync.md
      - pack.md
  - Training:
      - training.md
      - frameworks.md
      - features.md
      - interleaved.md
      - migration.md
  - Inference:
      - inference.md
      - saving.md
  - About:
      - performance.md
      - architecture.md
      - reference.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 1
            show_source: false
            show_bases: false
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            docstring_options:
              # One entry may describe several arguments, and types are in the signatures.
              warn_unknown_params: false
              warn_missing_types: false
