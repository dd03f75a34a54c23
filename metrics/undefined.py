class UndefinedMetric(ValueError):
    """The input gives the metric no value, as a constant language does. The message says why."""
