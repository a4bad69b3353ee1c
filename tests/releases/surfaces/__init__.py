"""Each module finds the public names of one part of libqueue, by asking what has been built."""
