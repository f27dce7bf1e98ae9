"""Free text and vectors as a few inputs. `column.py` is the place to start."""
