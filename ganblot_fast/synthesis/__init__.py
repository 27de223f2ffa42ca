"""The frozen N×M engine and the data set writer."""
