"""How feature columns become numbers."""
