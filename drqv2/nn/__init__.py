"""Network parts, as Haiku functions, and the random operations that go with them."""
