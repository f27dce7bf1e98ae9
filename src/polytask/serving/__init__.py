"""A fitted model at work on tables. It needs neither torch nor scikit-learn."""
