"""What a score predicts: an event, or an event by a horizon."""
