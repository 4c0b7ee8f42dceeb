"""`serve --learn`: tuning in the background, on the readings that the service has retained."""
