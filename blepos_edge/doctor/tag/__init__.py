"""Why is this tag wrong? Each anchor's reading beside what it should be, and what follows from them."""
