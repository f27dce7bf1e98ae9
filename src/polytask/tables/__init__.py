"""From files and dataframes to encoded arrays. Private."""
