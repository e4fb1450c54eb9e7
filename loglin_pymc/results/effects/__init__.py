"""How large the associations are: ratios, differences, trends and scores."""
