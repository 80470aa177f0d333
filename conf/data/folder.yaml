# Recordings in data.root, each with a .TextGrid, .phn, .lab or .txt beside it.
source: folder
