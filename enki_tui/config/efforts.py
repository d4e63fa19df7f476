"""How deeply a model can be asked to reason."""

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
