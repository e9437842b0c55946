"""The slow, coarse layer: a belief over the building, which gives the floor, the zone and whether a tag is inside."""
