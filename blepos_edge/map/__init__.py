"""The live map: a subscriber like any other, and a web page that shows what it hears."""
