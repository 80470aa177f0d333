# Generated speech.
source: synthetic
