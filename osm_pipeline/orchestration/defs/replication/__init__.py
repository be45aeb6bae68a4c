"""Loading an extract, and applying the feed's sequences."""
