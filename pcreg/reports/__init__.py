"""Presentation of results: HTML reports, PNG reports, a viewer window, and summary rows."""
