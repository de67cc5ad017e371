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
      - Tutorial: guide/abide.md
      - guide/ideas.md
      - guide/glossary.md
  - Guides:
      - guide/own-classifier.md
      - guide/matrices.md
      - guide/graphs.md
      - guide/decoders.md
      - guide/maps.md
      - guide/report.md
      - guide/methods.md
      - guide/known-causes.md
      - guide/cluster.md
  - Reference:
      - command-line.md
      - python.md
      - Data:
          - data.md
          - data/participants.md
          - data/matrices.md
          - data/volumes.md
          - data/pipelines.md
          - data/events.md
          - data/atlases.md
          - data/anatomy.md
          - data/cache.md
      - classifiers.md
      - metrics.md
      - findings.md
      - controls.md
      - The report:
          - report.md
          - report/figures.md
          - report/simpler-maps.md
      - compare.md
      - storage.md
  - Methods:
      - Anchored:
          - anchored.md
          - anchored/factors.md
          - anchored/search.md
          - anchored/group.md
          - anchored/black-box.md
          - anchored/hold.md
          - anchored/fewest.md
      - dreamr.md
      - cag.md
      - baselines.md
  - API:
      - api/data.md
      - api/models.md
      - api/explaining.md
      - api/results.md
  - Project:
      - benchmarks.md
      - comparison.md
      - development.md
