"""Defines the results file, and renders it as HTML, Markdown, a badge or terminal text."""
