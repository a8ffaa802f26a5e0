"""Work on a matrix: blocks, passes, maps and the shuffle, with what each costs."""
