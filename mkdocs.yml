site_name: counterbold
site_description: Counterfactual explanations for fMRI classifiers
strict: true
use_directory_urls: false  # so that the pages open without a server
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # no page asks another host for anything

extra_css: [images/site.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true  # the theme has no colours for Pygments
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            members_order: source
            docstring_options:
              warnings: false
              returns_multiple_items: false
              returns_named_value: false

nav:
  - index.md
  - Start:
      - guide/install.md
      - guide/tutorial.md
      - guide/ideas.md
      - gallery/index.md
      - guide/glossary.md
  - Guides:
      - guide/files.md
      - guide/own-classifier.md
      - guide/matrices.md
      - guide/graphs.md
      - guide/decoders.md
      - guide/maps.md
      - guide/questions.md
      - guide/report.md
      - guide/methods.md
      - guide/known-causes.md
      - guide/cluster.md
  - Interfaces:
      - command-line.md
      - python.md
      - "API: data": api/data.md
      - "API: models": api/models.md
      - "API: explaining": api/explaining.md
      - "API: results": api/results.md
  - Input:
      - data.md
      - data/participants.md
      - data/events.md
      - data/atlases.md
      - data/matrices.md
      - data/volumes.md
      - classifiers.md
  - Output:
      - metrics.md
      - findings.md
      - anchored/factors.md
      - controls.md
      - report.md
      - storage.md
  - Methods:
      - anchored.md
      - anchored/algorithm.md
      - statistics.md
      - dreamr.md
      - cag.md
      - baselines.md
  - Project:
      - comparison.md
      - benchmarks.md
      - development.md
