# Rscript gnm.R TABLE OUTPUT: fits unidiff from five random starts, writes the deviances, and prints
# the median seconds.
suppressMessages(library(gnm))
paths <- commandArgs(TRUE)
cells <- setNames(read.csv(paths[1], colClasses = "factor"), c("A", "B", "C", "count"))
cells$count <- as.integer(as.character(cells$count))
runs <- sapply(1:5, function(seed) {
  set.seed(seed)
  seconds <- system.time(
    fit <- gnm(count ~ A * C + B * C + Mult(Exp(C), A:B), family = poisson, data = cells, verbose = FALSE)
  )[["elapsed"]]
  c(seconds, deviance(fit))
})
write.csv(data.frame(deviance = runs[2, ]), paths[2], row.names = FALSE)
cat(median(runs[1, ]))
