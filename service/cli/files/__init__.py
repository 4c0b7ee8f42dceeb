"""The file pipeline behind `cleanlane clean`.

The pipeline reads each file in parts (runs of consecutive rows), and advances the sensors' health and history through
those parts in order. It then has each part cleaned, possibly in another process, and writes the results in order.
"""
