# Synthetic rows for each sample from a sequence of trees, with the settings of synthpop's default.
library(rpart)
files <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(files[1], colClasses = "factor")
n <- as.integer(files[3])
set.seed(1)
seconds <- system.time(made <- lapply(split(rows[-1], rows$sample), function(real) {
  real <- droplevels(real)
  new <- real[sample(nrow(real), n, replace = TRUE), 1, drop = FALSE]
  for (j in 2:ncol(real)) {
    tree <- rpart(
      reformulate(".", names(real)[j]), real[1:j], method = "class", minbucket = 5, cp = 1e-8, xval = 0
    )
    ends <- t(apply(predict(tree, new), 1, cumsum))
    new[[names(real)[j]]] <- factor(levels(real[[j]])[1 + rowSums(ends < runif(n))], levels(real[[j]]))
  }
  new
}))[["elapsed"]]
write.csv(cbind(sample = rep(names(made), each = n), do.call(rbind, made)), files[2])
cat(seconds, "\n")
