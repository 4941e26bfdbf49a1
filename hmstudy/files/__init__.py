"""One reader for users' tables as they really save them, and a writer of CSV that is safe to open in a spreadsheet."""
