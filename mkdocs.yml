site_name: alsh
site_dir: build/site
use_directory_urls: false  # so that the site opens from disk
theme: readthedocs
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Search:
      - searching.md
      - certified.md
      - updates.md
      - collection.md
      - migrating.md
      - cli.md
      - integrations.md
      - gpu.md
      - scaling.md
      - similarity.md
  - Hashing and learning:
      - codes.md
      - hashing.md
      - learning.md
  - Look-up:
      - troubleshooting.md
      - reference.md
      - benchmarks.md
      - file-format.md
      - architecture.md
      - changelog.md
      - contributing.md

markdown_extensions:
  - toc:
      slugify: !!python/name:markdown.extensions.toc.slugify_unicode

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            inherited_members: true
            members_order: source
            filters: ["!^_"]
