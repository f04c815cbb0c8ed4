"""The Store protocol over the Kubernetes API. Start from `store.open_store`."""
