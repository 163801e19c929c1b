"""From the training boxes to values for the settings that are `auto`. choices.py has the order of the choices."""
