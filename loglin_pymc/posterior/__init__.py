"""What summaries see of a posterior: its draws, and the draws of any margin."""
