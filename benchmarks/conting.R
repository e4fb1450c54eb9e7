# Rscript conting.R TABLE OUTPUT: writes each term's indicator by iteration, and prints the seconds.
suppressMessages(library(conting))
paths <- commandArgs(TRUE)
cells <- read.csv(paths[1], colClasses = "factor")
cells$count <- as.integer(as.character(cells$count))
saturated <- as.formula(paste("count ~", paste(setdiff(names(cells), "count"), collapse = "*")))
set.seed(1)
seconds <- system.time(fit <- bcct(saturated, cells, n.sample = 8000, prior = "UIP"))[["elapsed"]]
included <- (fit$BETA != 0)[, -1] * 1
colnames(included) <- attr(terms(saturated), "term.labels")
write.csv(included, paths[2], row.names = FALSE)
cat(seconds)
