"""Everything that needs gradients or several processes."""
