"""Find, summarize and compare the reasoning paths of a whole data set."""
