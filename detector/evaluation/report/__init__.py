"""Pictures, plots and report.html."""
