"The steps of a fit that need no torch: load the rows, fit the targets, validate their options."
