"""Every subclass of, patch to and stand-in for OpenRLHF."""
