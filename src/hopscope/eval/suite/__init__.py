"""A suite: data sets, programs, back ends and gates in one file, and the grid of runs that `sweep` shares."""
