"""The console, the dashboard, the watchdog and traces. They watch from above: no engine part knows them."""
