"""ResourceQuota: what objects use, which quotas count them, and the plugin that enforces it."""
