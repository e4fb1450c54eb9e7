"""What a report says. `outline` puts its sections in order."""
