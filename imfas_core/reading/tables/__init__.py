"""Tables that no known writer produced. Only here are column roles inferred from names and values."""
