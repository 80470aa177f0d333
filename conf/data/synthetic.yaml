# Generated speech in TIMIT's layout, which needs no download.
source: synthetic
