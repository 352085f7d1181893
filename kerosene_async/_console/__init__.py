"""The console: commands, the prompt and the dashboard."""
