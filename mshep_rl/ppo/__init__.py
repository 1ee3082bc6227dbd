"""Step rewards inside OpenRLHF's own PPO. No other package imports openrlhf."""
