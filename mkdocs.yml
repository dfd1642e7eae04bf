site_name: opconform
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]
strict: true
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
theme: {name: readthedocs, highlightjs: false}
extra_css: [site.css]
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.typing]
          options:
            heading_level: 2
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            merge_init_into_class: true
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
nav:
  - Home: index.md
  - Guides:
      - Check a kernel: kernels.md
      - Check a single op: one-kernel.md
      - Check a library: running.md
      - Fuzz a compiler: fuzz.md
      - Add a backend: adding-a-backend.md
      - Set up a gate: gate.md
      - Read a report: reports.md
      - Use the oracle in your tests: python.md
  - Reference:
      - Commands: commands.md
      - Python API: api.md
      - Backends: backends.md
      - Scenarios: scenarios.md
      - Coverage: coverage.md
      - Forward-mode and second derivatives: derivatives.md
      - Verdicts: verdicts.md
      - Error bounds: error-bounds.md
      - Statistical error model: error-model.md
      - Dialects: dialects.md
      - Array API standard: standard.md
      - Core ATen and layers: layers.md
      - Float8: float8.md
      - Special functions: special-functions.md
      - Ops: ops.md
      - Known-failures files: known-failures.md
      - Faults in current releases: faults.md
      - Changelog: changelog.md
  - Measurements:
      - Detection: detection.md
      - Speed: speed.md
  - Contributing:
      - Architecture: architecture.md
      - Add an op: adding-an-op.md
