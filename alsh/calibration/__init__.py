"""From the outcomes of held-out searches to a setting that delivers a recall."""
