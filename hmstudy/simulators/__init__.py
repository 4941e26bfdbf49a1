"""Whatever turns inputs into outputs: functions, commands, databases and the built-in problems."""
