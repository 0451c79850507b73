site_name: avsync
site_description: Load video clips with exactly the audio that belongs to them.
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [extra.css]
strict: true
validation:
  omitted_files: warn
  anchors: warn
exclude_docs: tools/
not_in_nav: examples/
hooks: [docs/tools/hooks.py]

nav:
  - index.md
  - Guides:
      - guides/start.md
      - guides/choosing.md
      - guides/lip-sync-model.md
      - guides/speech-to-video.md
      - guides/control-model.md
      - guides/sign-off.md
      - guides/dub.md
      - guides/s3.md
      - guides/videox-fun.md
      - guides/features.md
      - guides/troubleshooting.md
  - Topics:
      - topics/time-model.md
      - topics/files.md
      - topics/pictures.md
      - topics/tracks.md
      - topics/model-inputs.md
      - topics/faces.md
      - topics/training.md
      - topics/buckets.md
      - topics/frameworks.md
      - topics/interleaved.md
      - topics/inference.md
      - topics/manifests.md
      - topics/storage.md
      - topics/curate.md
      - topics/check.md
      - topics/lip-sync.md
      - topics/pack.md
      - topics/jobs.md
      - topics/performance.md
  - Reference:
      - reference/clips.md
      - reference/spec.md
      - reference/tracks.md
      - reference/training.md
      - reference/interleaved.md
      - reference/features.md
      - reference/inference.md
      - reference/manifests.md
      - reference/curate.md
      - reference/check.md
      - reference/lip-sync.md
      - reference/pack.md
      - reference/compat.md
      - reference/errors.md
      - reference/commands.md
  - Internals:
      - internals/architecture.md
      - internals/readers.md
      - internals/methods.md
      - internals/formats.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/tools/docstrings.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            docstring_section_style: list
            docstring_options:
              # One entry may describe several arguments, and types are in the signatures.
              warn_unknown_params: false
              warn_missing_types: false
