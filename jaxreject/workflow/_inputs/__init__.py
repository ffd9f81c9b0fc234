"""What the columns mean: roles, kinds, labels and alignment, with no silent guess."""
