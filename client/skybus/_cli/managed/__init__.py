"""`skybus jobs`: managed jobs and pools."""
