site_name: d3rl
site_description: Offline reinforcement learning in PyTorch
copyright: MIT licence. The API is that of d3rlpy, by Takuma Seno and contributors.
site_dir: build/site
use_directory_urls: false  # so that the pages also open from a disk
strict: true

hooks: [docs/hook.py]
exclude_docs: |
  /hook.py
  __pycache__/
not_in_nav: /source/
watch: [README.md, d3rl]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.top]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            extensions: [docs/hook.py:RuntimeFields]
            line_length: 88
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md  # the README
  - Tutorial: tutorial.md
  - learn.md
  - Getting data in:
      - data.md
      - tables.md
      - table-encoding.md
      - table-files.md
      - datasets.md
      - inspect.md
      - minari.md
      - lerobot.md
      - other-formats.md
      - regenerated.md
      - action-masks.md
      - transition-data.md
  - Choosing and training:
      - choosing.md
      - scores.md
      - training.md
      - defaults.md
      - logging.md
      - envs.md
      - fine-tuning.md
      - robots.md
      - cameras.md
      - goals.md
  - Algorithms:
      - Imitation:
          - algorithms/bc.md
          - FlowBC: flow-bc.md
          - transformers.md
      - algorithms/fqi.md
      - Weighted imitation:
          - algorithms/iql.md
          - algorithms/discrete-iql.md
          - algorithms/xql.md
          - algorithms/awac.md
          - algorithms/crr.md
      - Policy constraints:
          - algorithms/td3-plus-bc.md
          - algorithms/rebrac.md
          - algorithms/prdc.md
          - algorithms/fql.md
          - algorithms/bcq.md
          - algorithms/bear.md
          - algorithms/plas.md
      - Conservative values:
          - algorithms/cql.md
          - algorithms/cal-ql.md
          - algorithms/sac-n.md
          - algorithms/model-based.md
      - Reaching goals:
          - algorithms/gcbc.md
          - algorithms/gcivl.md
          - algorithms/gciql.md
          - algorithms/crl.md
          - algorithms/hiql.md
      - Online:
          - algorithms/rlpd.md
          - algorithms/sac.md
          - algorithms/td3.md
          - algorithms/dqn.md
          - algorithms/random.md
  - Evaluating:
      - off-policy-evaluation.md
      - evaluators.md
  - Deploying:
      - raw-rows.md
      - serve.md
      - export.md
  - Scaling up:
      - populations.md
      - sweeps.md
      - distributed.md
      - performance.md
  - extending.md
  - Reference:
      - commands.md
      - formats.md
      - limits.md
      - reproductions.md
      - migrating.md
  - API reference: []  # the hook fills it
  - Contributing:
      - architecture.md
      - contributing.md
