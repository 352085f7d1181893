"""Why did that frame hitch? The watchdog and traces."""
