"""Drawings, plots and report.html."""
