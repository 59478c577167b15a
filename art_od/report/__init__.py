"""A toolkit for reports, which knows no analysis: pages, tables, charts, photographs and sentences."""
