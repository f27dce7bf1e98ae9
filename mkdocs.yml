site_name: polytask
strict: true
use_directory_urls: false
exclude_docs: "*.py*"
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
extra_css: [tables.css]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
nav:
  - index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - how-to/forecast.md
      - how-to/effects.md
      - how-to/survival.md
      - how-to/groups.md
      - how-to/curves.md
      - how-to/text.md
      - how-to/recommend.md
      - how-to/experiments.md
      - how-to/evaluate.md
      - how-to/nightly.md
      - how-to/serve.md
      - scale.md
      - how-to/other-libraries.md
      - how-to/distances.md
      - how-to/coming-from.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/models.md
      - reference/forecasting.md
      - reference/text.md
      - reference/explaining.md
      - reference/assessment.md
      - reference/files.md
      - reference/large-tables.md
      - reference/server.md
      - reference/privacy.md
      - reference/theory.md
      - reference/old-files.md
  - Explanations:
      - method.md
      - benchmarks.md
      - papers.md
      - bounds.md
      - experiments.md
      - architecture.md
