"""The demo, and the environments and experiments of the papers."""
