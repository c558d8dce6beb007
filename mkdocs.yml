site_name: relay-pg
site_description: Recurring work on PostgreSQL
use_directory_urls: false

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  logo: assets/logo.svg
  favicon: assets/logo.svg
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Switch to dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Switch to light mode }

hooks:
  - docs/hooks.py
exclude_docs: |
  hooks.py
  __pycache__/

extra_css:
  - assets/manual.css

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 4

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            line_length: 72
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Install: how-to/install.md
      - Schedule recipes: recipes.md
  - How-to:
      - SQL:
          - Schedule SQL: how-to/schedule-sql.md
          - VACUUM and maintenance: how-to/maintenance-jobs.md
          - Channels and events: how-to/channels.md
          - Failures and missed runs: how-to/failures-and-missed-runs.md
      - Python:
          - Manage jobs: how-to/python-client.md
          - Write handlers: how-to/python-handlers.md
          - Django, SQLAlchemy, FastAPI: how-to/frameworks.md
          - Test your jobs: how-to/test-your-jobs.md
          - Compute occurrences: how-to/use-the-library.md
      - Built in:
          - The Schedules page: how-to/web-page.md
          - Backups: how-to/backups.md
          - Email alerts: how-to/email-alerts.md
          - Host snapshots: how-to/host-snapshots.md
      - Operate:
          - Run in production: how-to/run-in-production.md
          - Run a fleet: how-to/run-a-fleet.md
          - Managed PostgreSQL: how-to/managed-postgresql.md
          - Deploy jobs from git: how-to/deploy-from-git.md
          - Monitor: how-to/monitor.md
          - Handle an incident: how-to/handle-an-incident.md
      - Move to relay-pg:
          - Jobs from pg_cron: how-to/move-from-pg-cron.md
          - Specs from other tools: how-to/coming-from-other-libraries.md
  - Reference:
      - Spec syntax: reference/spec-syntax.md
      - Calendar modes: reference/calendar-modes.md
      - SQL: reference/sql.md
      - Python: reference/python.md
      - The command: reference/command.md
  - Explanation:
      - Architecture: explanation/architecture.md
      - Guarantees: explanation/guarantees.md
      - Time zones: explanation/time-zones.md
      - Trust: explanation/trust.md
      - Performance: explanation/performance.md
      - Comparison: explanation/comparison.md
