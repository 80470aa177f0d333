# speechocean762 (OpenSLR 101), with its scores.json, at data.root.
source: speechocean
