project:
  type: website

filters: [reference/link_docstrings.lua]

format:
  html:
    theme: cosmo
    toc: true
    toc-depth: 4
    code-overflow: wrap
    grid:
      body-width: 1050px

website:
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - index.ipynb
      - section: Tutorials
        contents: tutorials/*.ipynb
      - section: Guides
        contents: guides/*.ipynb
      - section: Reference
        contents:
          - reference/api.ipynb
          - reference/onnx_format.ipynb
          - benchmarks.ipynb
      - section: Internals (for contributors)
        contents:
          - errors.ipynb
          - overrides.ipynb
          - fastai_import.ipynb
          - option_ranges.ipynb
          - stored.ipynb
          - section: Migrations
            contents: migrations/*.ipynb
          - datasets.ipynb
          - section: Parsing
            contents: parsing/*.ipynb
          - section: Encoding
            contents: encoding/*.ipynb
          - drift.ipynb
          - section: File I/O
            contents: io/*.ipynb
          - report.ipynb
          - section: Evaluation and explanation
            contents: analysis/*.ipynb
          - fitted_model.ipynb
          - predictor.ipynb
          - section: Graphs for raw inputs
            contents: graph/*.ipynb
          - section: Preparing a fit
            contents: preparation/*.ipynb
          - section: Networks
            contents: nn/*.ipynb
          - feedforward.ipynb
          - section: Tables and loaders
            contents: data/*.ipynb
          - section: Training
            contents: train/*.ipynb
          - section: The fit_tabular pipeline
            contents: auto/*.ipynb
          - section: Interpretation
            contents: interpret/*.ipynb
          - estimators.ipynb
          - cli.ipynb
          - library_comparisons.ipynb

metadata-files: [nbdev.yml]
