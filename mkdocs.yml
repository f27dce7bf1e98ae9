site_name: polytask
strict: true
use_directory_urls: false
exclude_docs: draw.py
theme: {name: readthedocs, highlightjs: false}
extra_css: [tables.css]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Examples:
      - examples/new-task.md
      - examples/trial.md
      - examples/prices.md
      - examples/doses.md
      - examples/schools.md
      - examples/forecast.md
      - examples/pairs.md
      - examples/text.md
      - examples/next-experiment.md
      - examples/serving.md
  - Using it:
      - coming-from.md
      - guide.md
      - forecasting.md
      - text.md
      - explaining.md
      - assessment.md
      - files.md
      - scale.md
      - distances.md
      - reference.md
  - How it works:
      - method.md
      - bounds.md
      - experiments.md
      - benchmarks.md
      - architecture.md
