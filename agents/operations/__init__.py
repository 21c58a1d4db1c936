"""The state that operators work with: open alerts, acknowledgements, silences and model releases."""
