# Greedy decoding: take the most probable class of each frame.
kind: greedy
