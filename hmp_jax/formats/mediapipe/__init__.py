"""MediaPipe's pose landmarks as JSON or JSON Lines."""
