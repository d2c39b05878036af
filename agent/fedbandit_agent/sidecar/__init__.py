"""The sidecar: live agents behind HTTP, for applications in any language."""
