# The best class of each frame.
kind: greedy
