"""Views rendered as terminal text, JSON, CSV and Markdown."""
