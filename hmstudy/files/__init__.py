"""Users' tables as they really save them, through one reader, and CSV that is safe to open in a spreadsheet."""
