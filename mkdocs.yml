site_name: rleval
site_description: Evaluate reinforcement-learning policies, online and off-policy
use_directory_urls: false  # so that the site opens from disk

theme:
  name: material
  font: false  # the default comes from Google
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

extra_css: [theme/style.css]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            extensions: [docs/theme/docstrings.py]
            heading_level: 3
            inherited_members: true
            filters: ["!^_", "!^(shorthand|parse|of_options|prepare|conflicts|homes_of)$"]  # how configs are checked
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - How to:
      - guides/install.md
      - guides/evaluate.md
      - guides/own-env-and-policy.md
      - guides/load-a-checkpoint.md
      - guides/rl-zoo.md
      - guides/metrics-and-hooks.md
      - guides/compare.md
      - guides/compare-methods.md
      - guides/suites.md
      - guides/gate-a-release.md
      - guides/tails-and-limits.md
      - guides/robustness.md
      - guides/several-agents.md
      - guides/league.md
      - guides/review-a-run.md
      - guides/explain.md
      - guides/scenarios.md
      - guides/read-a-log.md
      - guides/off-policy.md
      - guides/segments.md
      - guides/hidden-state.md
      - guides/train.md
      - guides/run-nightly.md
      - guides/object-storage.md
      - guides/team-servers.md
      - guides/resume.md
      - guides/scale-out.md
      - guides/own-flow.md
      - guides/from-rllib.md
      - guides/upgrade.md
  - Reference:
      - reference/config.md
      - reference/commands.md
      - reference/records.md
      - reference/playing.md
      - reference/workers.md
      - reference/play-checks.md
      - reference/policy-files.md
      - reference/log-formats.md
      - reference/log-checks.md
      - reference/estimators.md
      - reference/methods.md
  - API:
      - rleval: api/rleval.md
      - rleval.config: api/config.md
      - rleval.tasks: api/tasks.md
      - rleval.flows: api/flows.md
  - Measurements:
      - measurements/accuracy.md
      - measurements/false-verdicts.md
      - measurements/methods.md
      - measurements/checks.md
      - measurements/rl-zoo.md
      - measurements/performance.md
  - Contributing:
      - architecture.md
      - development.md
