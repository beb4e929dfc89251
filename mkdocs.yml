site_name: pacjax
site_description: Evaluate, certify and search policies on common scenarios, in JAX
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.indexes, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [wide.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - first-study.md
  - Describe the problem:
      - models.md
      - laws.md
      - tables.md
      - importing.md
      - policies.md
      - measures.md
      - windows.md
  - Ask a question:
      - simulation.md
      - sobol.md
      - guarantees.md
      - selection.md
      - search.md
      - exact.md
      - pomdp.md
      - games.md
      - exploration.md
      - median-pac.md
  - Work with it:
      - results.md
      - command-line.md
      - files.md
      - saving.md
      - scale.md
  - Go further:
      - approximate.md
      - extending.md
      - sharp-edges.md
      - glossary.md
  - Reference:
      - reference/index.md
      - reference/models.md
      - reference/simulation.md
      - reference/guarantees.md
      - reference/search.md
      - reference/exact.md
      - reference/exploration.md
      - reference/files.md
      - reference/policies.md
      - reference/inverse_cdf.md
      - reference/rewards.md
      - reference/measures.md
      - reference/bounds.md
      - reference/methods.md
      - reference/agents.md
      - reference/domains.md
      - reference/theory.md
  - Background:
      - proofs.md
      - papers.md
      - performance.md
      - architecture.md
      - contributing.md
