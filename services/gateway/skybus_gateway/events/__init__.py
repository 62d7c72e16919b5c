"""Events as outsiders get them."""
