"""CEL, as Kubernetes uses it. Start at `programs.py`, or at `requests.py` for admission.

An expression is parsed by the library (`library.py`), checked against the types of its variables
(`checker.py`), rewritten so that it counts its work and behaves as upstream's would (`rewriting.py`),
and then evaluated by the library.
"""
