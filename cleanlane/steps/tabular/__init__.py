"""Steps for tables whose rows stand alone, most of them for a model: the primitives of SAGA's Table 1."""
