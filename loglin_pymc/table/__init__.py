"""Labels, counts, strata and kinds of cell. All checking of data happens here."""
