"""Steps for tables whose rows are independent, most of them for a model: the primitives of SAGA's Table 1."""
