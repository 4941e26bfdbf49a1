"""The results folder. Nothing else knows its layout."""
