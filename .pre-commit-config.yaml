# The tools are those that `make lint` installs, so that a commit is judged as CI judges it.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: lint
        name: mypy and import-linter
        entry: make lint
        language: system
        files: ^d3rl/
        pass_filenames: false
