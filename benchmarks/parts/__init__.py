"""What single parts cost, with no Kubernetes beside them. The page of each part gives its command."""
