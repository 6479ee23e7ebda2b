project:
  output-dir: _docs

website:
  title: "tabular_ext"
  site-url: "/"
  description: "Fast, dependable neural nets for tables, on fastai"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
