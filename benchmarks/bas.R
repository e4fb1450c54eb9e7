# Rscript bas.R TABLE OUTPUT: writes each two-way term's probability, and prints the seconds.
suppressMessages(library(BAS))
paths <- commandArgs(TRUE)
cells <- read.csv(paths[1], colClasses = "factor")
cells$count <- as.integer(as.character(cells$count))
factors <- setdiff(names(cells), "count")
main <- paste(factors, collapse = " + ")
seconds <- system.time(fit <- bas.glm(
  as.formula(paste("count ~ (", main, ")^2")), poisson(), cells,
  method = "deterministic", n.models = 2^choose(length(factors), 2), include.always = as.formula(paste("~", main)),
  betaprior = IC.prior(log(sum(cells$count))), modelprior = uniform(), laplace = TRUE
))[["elapsed"]]
write.csv(data.frame(probability = fit$probne0[-1]), paths[2], row.names = FALSE)
cat(seconds)
