"""Models as data: the catalogue, downloads, verification and safe loading."""
