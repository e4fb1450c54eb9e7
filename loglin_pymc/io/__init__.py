"""From files and frames to rows that each have labels and a count."""
