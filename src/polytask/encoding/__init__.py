"""From a user's table to rows and targets, by rules that are frozen at fit."""
