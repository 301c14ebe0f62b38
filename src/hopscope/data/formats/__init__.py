"""One reader for each file format or nested record layout. `hopscope.data.tables` selects among them."""
