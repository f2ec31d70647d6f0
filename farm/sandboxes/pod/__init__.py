"""Jobs in Kubernetes pods."""
