site_name: Covey
# `make docs` gathers the pages here, with the files that they link to.
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  links:
    anchors: warn

theme:
  name: mkdocs
  highlightjs: false # it would be fetched from another site
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: {noclasses: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/public_names.py]
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - docs/own-environment.md
      - docs/defaults.md
      - docs/units.md
      - docs/runs.md
      - docs/metrics.md
      - docs/imitation.md
      - docs/baselines.md
      - docs/crossplay.md
      - docs/logs.md
      - docs/limits.md
      - docs/deploy.md
      - docs/studies.md
      - docs/reports.md
      - docs/clusters.md
      - docs/extending.md
      - docs/xuance.md
  - Algorithms:
      - docs/algorithms.md
      - docs/actor-critic.md
      - docs/q-learning.md
      - docs/off-policy.md
      - docs/joint-policies.md
  - Tasks:
      - docs/tasks/mpe.md
      - docs/tasks/lbf.md
      - docs/tasks/rware.md
      - docs/tasks/smax.md
      - docs/tasks/games.md
  - Reference:
      - docs/settings.md
      - docs/api.md
      - docs/glossary.md
      - docs/benchmarks.md
  - Project:
      - docs/architecture.md
      - docs/contributing.md
      - CHANGELOG.md
