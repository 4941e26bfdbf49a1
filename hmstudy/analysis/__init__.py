"""What a finished match says: truth kept, comparisons, sensitivity and uncertainty."""
