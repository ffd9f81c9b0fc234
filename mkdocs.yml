site_name: jaxreject
site_dir: build/site
use_directory_urls: false # so that the pages also open as files
strict: true
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
exclude_docs: "*.py"
hooks: [docs/site/hooks.py]
extra_css: [site/style.css]
theme:
  name: material
  font: false
  palette: { primary: blue grey, accent: blue }
  features: [content.code.copy, navigation.sections]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false }
            inherited_members: true
            members_order: [__all__, source]
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            filters: ["!^_"]
markdown_extensions:
  - tables
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences
nav:
  - Home: index.md
  - Your first rejector: policies.md
  - Guides:
      - Choose a score: scores.md
      - Certify a threshold: thresholds.md
      - Certify clustered data: clusters.md
      - Weights, groups and costs: in_use.md
      - Inputs of unknown classes: unknown.md
      - Train through a threshold: training.md
      - Test a conjecture: conjectures.md
      - Build a cascade: cascades.md
      - Language models: language_models.md
      - Serve: deploying.md
      - Monitor: monitoring.md
      - Thirty days with few labels: audits.md
      - Estimate a density ratio: ratios.md
      - Your own experiments: research.md
  - Commands and files:
      - Commands and input files: files.md
      - Prediction logs: logs.md
      - Saved files: saved.md
  - Reference:
      - The idea: idea.md
      - From the papers to the code: paper.md
      - Proofs: proofs.md
      - Experiments: experiments.md
      - Performance: performance.md
      - API: api.md
      - Changelog: CHANGELOG.md
      - Contributing: CONTRIBUTING.md
