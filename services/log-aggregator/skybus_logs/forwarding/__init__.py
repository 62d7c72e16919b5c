"""Sends the lines of logs on to outside stores."""
