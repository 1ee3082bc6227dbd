"""Everything that the launcher refuses or warns of before Ray starts."""
