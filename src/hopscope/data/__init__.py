"""Read files into plain values (tables, JSON, images and scene graphs), and write files atomically."""
