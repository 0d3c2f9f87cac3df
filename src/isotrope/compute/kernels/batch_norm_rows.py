"""The rows of the two arrays of per-channel numbers that batch normalisation works on. This imports no Numba."""

# The rows of the table, which the forward pass leaves for the backward one. The mean is CENTRE + GAP: the centre is a
# number of the output's precision, and the gap keeps the digits that it loses under a large offset.
CENTRE, GAP, VARIANCE, INVERSE_SD, SCALE, TABLE_ROWS = range(6)
# The rows of the scratch: two more coefficients of the output, one whose first cell holds the bits of x's checksum,
# then two rows of sums for each block of the batch's rows. The first two of those end as the running mean and
# variance, or as dbeta and dgamma.
OFFSET, SLOPE, CHECKSUM, SUMS = range(4)
