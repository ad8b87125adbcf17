"""Drawing, charts and self-contained HTML pages."""
