"""Export runs as an HTML page, a CSV table or a Markdown table."""
