"""All that only questionnaires need: a model of pairs, fitted to simulated rows."""
