"""Large tables, long fits, several cores and several machines."""
