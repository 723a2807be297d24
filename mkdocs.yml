site_name: linbayes
use_directory_urls: false # so that the pages open from a folder, without a server
theme:
  name: material
  font: false # fonts would come from the network
  features: [navigation.sections, content.code.copy]
exclude_docs: /hooks.py
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false } # one entry may describe several arguments
            docstring_section_style: list
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Start:
      - index.md
      - tutorial.md
      - equivalents.md
      - choosing.md
  - Models:
      - tables.md
      - priors.md
      - smooths.md
      - groups.md
      - robust.md
      - pymc.md
  - Fits:
      - sampling.md
      - modes.md
      - analytic.md
      - large-data.md
      - scikit-learn.md
  - Answers:
      - results.md
      - questions.md
      - validation.md
      - saving.md
  - Reference:
      - api.md
      - reference.md
      - benchmarks.md
      - changelog.md
      - contributing.md
      - add-a-likelihood.md
