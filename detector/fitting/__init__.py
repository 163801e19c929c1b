"""Fits a model to its training boxes before the first step. plan.py has the order of the choices."""
