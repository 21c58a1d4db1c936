"""The live, read-only web page that `offnominal watch` serves."""
