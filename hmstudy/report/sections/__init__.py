"""The sections of the report, with their text, tables and figures."""
