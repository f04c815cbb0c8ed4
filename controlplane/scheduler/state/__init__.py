"""What the scheduler knows: nodes, the pods that hold room on them, and related objects."""
