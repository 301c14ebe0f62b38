"""Rules for English that help small models: guides, the `best` program, and word lists. No metric uses them."""
