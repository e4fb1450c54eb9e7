# Completed copies of each sample, by mice's defaults. Prints the seconds that they took.
suppressMessages(library(mice))
files <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(files[1], colClasses = "factor", na.strings = "")
set.seed(1)
seconds <- system.time(copies <- lapply(split(rows[-1], rows$sample), function(sample) {
  complete(mice(sample, m = as.integer(files[3]), printFlag = FALSE), "long")
}))[["elapsed"]]
write.csv(cbind(sample = rep(names(copies), sapply(copies, nrow)), do.call(rbind, copies)), files[2])
cat(seconds, "\n")
