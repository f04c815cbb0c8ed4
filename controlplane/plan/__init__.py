"""What-if questions about a dump of a cluster: `plan` and `explain`."""
