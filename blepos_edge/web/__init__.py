"""What the map and the guided survey share: a small web server, and the drawing of a site."""
