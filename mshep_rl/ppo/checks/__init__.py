"""What the launcher refuses or warns of before any work: in the flags' values, in its inputs, and on this machine."""
